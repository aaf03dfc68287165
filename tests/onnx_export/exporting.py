"""Exports a function as a user would, and holds ONNX Runtime's results against eager ones."""

import io

import onnx
import onnxruntime
import pytest
import torch

EXPORTERS = ["dynamo", "torchscript"]
# The default exporter takes seconds for each model, so most of its cases are long.
MOSTLY_TORCHSCRIPT = ["torchscript", pytest.param("dynamo", marks=pytest.mark.long)]


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *inputs):
        return self.function(*inputs)


class Exported:
    """`axes` has a string for each input: a letter for each dimension that varies, and a dot for the others."""

    def __init__(
        self, function, example, axes=(), exporter="dynamo", dimension=lambda name: torch.export.Dim.DYNAMIC, **options
    ):
        self.model, self.device = Model(function), example[0].device
        self.names = [f"input{i}" for i in range(len(example))]
        axes = [{i: a for i, a in enumerate(text) if a != "."} for text in axes]
        example = tuple(x.clone() for x in example)
        if exporter == "torchscript":
            file, axes = io.BytesIO(), dict(zip(self.names, axes, strict=False))
            torch.onnx.export(
                self.model, example, file, dynamo=False, input_names=self.names, dynamic_axes=axes, **options
            )
            self.proto = onnx.load_from_string(file.getvalue())
        else:
            shapes = (tuple({i: dimension(name) for i, name in each.items()} for each in axes),) if axes else None
            if exporter == "dynamo":
                source = {"model": self.model, "args": example, "dynamic_shapes": shapes}
            else:
                file = io.BytesIO()
                torch.export.save(torch.export.export(self.model, example, dynamic_shapes=shapes), file)
                source = {"model": torch.export.load(file)}
            self.program = torch.onnx.export(**source, input_names=self.names, verbose=False, **options)
            self.proto = self.program.model_proto
        onnx.checker.check_model(self.proto)
        assert {node.domain for node in self.nodes()} <= {""} and not self.proto.functions
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(self.proto.SerializeToString(), settings, ["CPUExecutionProvider"])

    def nodes(self, graph=None):
        for node in (graph or self.proto.graph).node:
            yield node
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    yield from self.nodes(attribute.g)

    def __call__(self, *inputs):
        given = dict(zip(self.names, inputs, strict=True))
        feeds = {each.name: given[each.name].contiguous().numpy() for each in self.session.get_inputs()}
        return [torch.from_numpy(result) for result in self.session.run(None, feeds)]

    def check(self, *inputs, **tolerances):
        with torch.no_grad():
            expected = self.model(*(x.to(self.device, copy=True) for x in inputs))
        expected = [x.cpu() for x in (expected if isinstance(expected, tuple | list) else [expected])]
        torch.testing.assert_close(self(*inputs), expected, equal_nan=True, **tolerances)


def on(device, tensors):
    return [tensor.to(device) for tensor in tensors]


def lattice(*shape, side=6):
    """Points whose distances are exact, so that ties are many and rounding decides none."""
    return torch.randint(-side, side, shape) / 4


def spoiled(points):
    """With coordinates that are not finite, the first point's among them."""
    points = points.clone()
    rows = points.view(-1, points.shape[-1])
    rows[::7, 0], rows[3::11, -1], rows[5::13, 0] = torch.nan, torch.inf, -torch.inf
    return points
