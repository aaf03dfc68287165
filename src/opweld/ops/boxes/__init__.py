"""Rotated boxes: overlaps, suppression, and the points inside them."""
