"""Not written yet."""

knn = NotImplemented
