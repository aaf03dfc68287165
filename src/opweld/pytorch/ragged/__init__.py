"""Rows of differing lengths."""
