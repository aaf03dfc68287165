"""Not written yet."""

nms_rotated = NotImplemented
