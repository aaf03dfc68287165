"""Not written yet."""

points_in_boxes = NotImplemented
