"""Translates inline PTX in the user's source to C++ for the CPU. docs/ptx.md lists the instructions."""
