"""Signatures and kernels made into torch ops."""

from opweld.dispatch import gate as gate  # importing it connects the runtime to torch
