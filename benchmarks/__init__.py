"""The suites of `opweld bench` that are not installed. In each, `run(settings)` yields its tables.

A module whose name begins with `_` is not a suite. Add a new suite's name to src/opweld/cli/suites.py too.
"""
