"""Finds how values and control flow differ between lanes and between warps. Nothing here changes a function."""
