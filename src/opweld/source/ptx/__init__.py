"""Inline PTX, as its author wrote it, to C++ for the CPU. docs/ptx.md lists what is there."""
