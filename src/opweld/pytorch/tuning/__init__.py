"""Runs, compares and times candidates on torch's tensors, for the tuner."""
