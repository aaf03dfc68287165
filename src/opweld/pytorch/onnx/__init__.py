"""ONNX export: an op's `onnx=` takes its place in each of torch's two exporters."""
