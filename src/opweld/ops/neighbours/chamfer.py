"""Not written yet."""

chamfer = NotImplemented
