"""The operators rewritten in torch's own ops. These are their ``onnx=`` functions.

Both exporters must be able to trace these for sizes other than the example's. So nothing branches on a size that
may vary, and sizes are combined only with ``+``, ``*`` and ``//``, since the TorchScript exporter makes them tensors.
A tensor that may be empty is never reduced along a negative axis: ONNX Runtime gets that wrong, up to 1.30 at least.
"""
