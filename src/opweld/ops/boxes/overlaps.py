"""Not written yet."""

box_iou_3d = NotImplemented
box_iou_bev = NotImplemented
