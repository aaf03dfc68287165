"""A project that knows nothing of opweld."""
