"""Scalar fields on a grid, and their contours and surfaces."""
