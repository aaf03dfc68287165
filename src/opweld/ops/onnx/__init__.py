"""The operators once more in torch's own ops: what their ``onnx=`` puts into an exported model.

Both exporters must be able to follow these, at sizes other than the example's. So nothing branches on a size that
may vary, and sizes meet in ``+``, ``*`` and ``//`` alone: under the TorchScript exporter they are tensors. A tensor
that may be empty is never reduced along a negative axis, which ONNX Runtime gets wrong up to 1.30 at least.
"""
