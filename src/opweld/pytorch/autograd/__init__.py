"""Gradients of ops."""
