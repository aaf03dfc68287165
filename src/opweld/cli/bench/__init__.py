"""The harness of `opweld bench`, and the suites that are installed. The others are in benchmarks/ of a clone."""
