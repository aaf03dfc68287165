"""Writes a block of warps in LLVM's text."""
