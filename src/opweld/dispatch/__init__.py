"""The names by which pickles of modules know their classes."""
