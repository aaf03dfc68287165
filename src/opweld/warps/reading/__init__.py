"""Parses LLVM's text into the function that the compiler works on."""
