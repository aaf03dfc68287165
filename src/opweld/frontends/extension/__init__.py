"""Existing PyTorch extensions, built unchanged on light headers that replace torch's."""
