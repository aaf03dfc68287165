"""TorchScript bypasses the Python patches, so CUDA is replaced by the CPU in the source that it compiles."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import torch

from opweld.redirection.cpu.device_names import is_gpu, on_cpu
from opweld.redirection.patches import Patches


def apply(patches: Patches) -> None:
    patches.wrap(torch.jit.frontend, "build_def", _build)
    for compiled in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(compiled, "__call__", _call)


def _build(original: Callable[..., Any], context: Any, definition: ast.AST, *args: Any, **keywords: Any) -> Any:
    is_torchs = str(context.filename).startswith(torch.__path__[0] + "/")
    return original(context, definition if is_torchs else _OnCpu().visit(definition), *args, **keywords)


def _call(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    def given(value: object) -> object:
        return on_cpu(value) if isinstance(value, torch.device) else value

    return original(*map(given, args), **{name: given(value) for name, value in keywords.items()})


class _OnCpu(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str) and is_gpu(node.value):
            node.value = "cpu"
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "is_cuda":
            node.attr = "is_cpu"
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "cuda":
            node.func.attr, node.args, node.keywords = "cpu", [], []
        return self.generic_visit(node)
