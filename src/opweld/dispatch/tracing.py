"""A tracer records torch's ops alone, so it would leave out a kernel that is launched by hand."""

from __future__ import annotations

import torch

from opweld.dispatch import torch_private
from opweld.errors import Error


@torch_private.never_compiled
def refuse_if_traced(name: str) -> None:
    """`torch.jit.trace` does record a `torch.autograd.Function`, whole, with the launches in its `forward`."""
    if torch.jit.is_tracing() and torch_private.forward_gradients_enabled():
        tracer = "torch.jit.trace"
    elif torch_private.is_making_a_graph():
        tracer = "make_fx"
    else:
        return
    raise Error(
        f"{name} is not a torch op, so {tracer} cannot record it, and the traced program would give wrong results. "
        "Call it from the Python host side of an ow.op"
    )
