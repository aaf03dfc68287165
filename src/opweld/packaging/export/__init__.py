"""`export_library`: ops as one shared library that needs no Python."""
