"""Choosing tuned values by measurement, and keeping the choice. It knows no torch."""
