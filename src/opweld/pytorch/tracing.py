"""A tracer records torch's ops alone, so it would leave out a kernel that is launched by hand."""

from __future__ import annotations

import torch

from opweld.errors import Error
from opweld.pytorch import private

TRACER_KEYS: int = ~private.key_bits("ADInplaceOrView")
"""A tracer changes one of these among its thread's dispatch keys. The one that is left out is inference mode's."""

MAKE_AN_OP = "Call it inside an op, made with ow.op or torch.library.custom_op"


def tracer() -> str | None:
    """Describes the active tracer, if it would leave a kernel out of its graph and treat the result as a constant.

    `torch.jit.trace` does record a `torch.autograd.Function`, whole, with the launches in its `forward`.
    """
    if torch.jit.is_tracing() and private.forward_gradients_enabled():
        return f"torch.jit.trace cannot record its kernels. {MAKE_AN_OP}, or inside a torch.autograd.Function"
    if private.is_making_a_graph():
        return f"torch.export and make_fx cannot record its kernels. {MAKE_AN_OP}"
    return None


@private.never_compiled
def refuse_if_traced(name: str) -> None:
    if reason := tracer():
        raise Error(f"{name} is not a torch op, so {reason}")
