"""Passes that each take a function and return a rewritten one."""
