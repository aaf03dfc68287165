"""`ow.op`: checks its keywords, and defines the op."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, Literal

from opweld.errors import SignatureError
from opweld.kernels import lint
from opweld.kernels.program import Program, Text
from opweld.pytorch import handles
from opweld.pytorch.autograd.backward import Backward
from opweld.pytorch.autograd.jvp import Jvp
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.forward.python import HostSide
from opweld.pytorch.onnx.stand_in import StandIn
from opweld.pytorch.registration import Definition
from opweld.pytorch.tensors import with_torch_dtypes
from opweld.signature.batch import with_batch
from opweld.signature.launch import Launch, Size, Sizes
from opweld.signature.parse import parse
from opweld.toolchain.request import Options


def op(
    signature: str,
    source: Text | None = None,
    *,
    cpu: Text | None = None,
    entry: str | None = None,
    threads: Size | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    shared: Size | None = None,
    cluster: Size | None = None,
    cooperative: bool | None = None,
    scratch: str | None = None,
    replay: bool = False,
    requires: str | None = None,
    types: Mapping[str, Iterable[object]] | None = None,
    variants: Mapping[str, Sequence[int]] | None = None,
    tune: Mapping[str, Sequence[int]] | None = None,
    autotune: bool = True,
    backward: Callable[..., Mapping[str, Any]] | Literal[False] | None = None,
    jvp: Callable[..., Mapping[str, Any]] | None = None,
    onnx: Callable[..., Any] | None = None,
    overloads: Mapping[Callable[..., bool], Callable[..., Any]] | None = None,
    batch: str | Sequence[str] | None = None,
    pure: bool | None = None,
    capturable: bool | None = None,
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[Text] = (),
    flags: Iterable[str] = (),
    cpu_flags: Iterable[str] = (),
) -> Any:
    """Defines a PyTorch op, or replaces the one of this name. Kernels are built at their first call.

    With neither `source` nor `cpu` it is a decorator, for a Python function that is the op's host side.

    Args:
        signature: The contract, such as `"demo::scale(T[...] x, float a = 2.0) -> T[...] out"`.
        source: CUDA source, as text or a `Path`. Parameters are bound to the signature by name.
        cpu: Plain C++ for CPU tensors; without it, `source` runs there.
        entry: The function to call, if it does not have the op's name.
        threads: Threads in all, rounded up to whole blocks; one per element of the first result by default.
        grid: Blocks, in place of `threads`: an int, an expression, or a tuple of up to three.
        block: Threads a block, in the same form; 256 by default.
        shared: Bytes of dynamic shared memory.
        cluster: Blocks in a cluster, along x, from sm_90 on.
        cooperative: Keeps all blocks resident, as `ow::grid_sync` needs.
        scratch: Tensors that each call allocates for the kernel, written as results are:
            `"float32[B, 64] partial, int32[1] done = 0"`.
        replay: For a host side that only allocates, fills, views and launches. What it does is recorded for each
            set of shapes, dtypes, scalars and device, and then repeated with no Python.
        requires: A condition on dimensions and scalars, checked at each call.
        types: The dtypes of each type variable; `T` is the four floating ones by default.
        variants: The template values to build ahead of time.
        tune: Values to choose by measurement, the default first: `{"BLOCK": (128, 256)}`. They serve as macros or
            template parameters, in the launch's sizes, `scratch` and `requires`, or as a host side's parameters.
        autotune: The first call for a device, dtypes and size class tunes. With False, only `op.tune` and
            `ow.tuning` do.
        backward: Picks inputs, results, dimensions, `grad_<result>` and `needs` by its parameters'
            names, and returns `{input name: gradient}`. With False, autograd does not see the op.
        jvp: Forward mode, in the same style: picks `tangent_<input>`, and returns `{result name: tangent}`.
        onnx: Replaces the op in an ONNX export: a function of its arguments, made of torch's own ops.
        overloads: Other forms of the call, as `{condition: op or function}`. Each condition gets the call's
            arguments, and the first that holds takes the call. `torch.ops` has only the signature's own form.
        batch: The dimensions along which the work is independent, such as `"B"` or `"..."`. vmap then launches
            once, and a DTensor may stay sharded along them.
        pure: Equal arguments give equal results, so torch.compile may merge or repeat calls. True by default for
            a kernel; host code, in Python or C++, may draw random numbers.
        capturable: It never waits for the GPU and reads no host state, so torch.compile may put it in a CUDA
            graph. True by default for a kernel.
        defines: Macros for both sources.
        include_dirs: Folders to search for headers.
        flags: For the CUDA compiler.
        cpu_flags: For the host compiler.
    """
    program = Program.of(source, cpu, defines, include_dirs, flags, cpu_flags)
    parsed = parse(signature, types, requires, dict(program.options.defines), scratch, tune)
    parsed = with_batch(with_torch_dtypes(parsed), batch)
    if jvp is not None and backward is False:
        raise SignatureError(
            f"{parsed.qualified_name}: backward=False hides it from autograd, so it cannot have a jvp="
        )
    if pure and parsed.is_random:
        raise SignatureError(f"{parsed.qualified_name} takes a Generator, so it cannot be pure")
    tangent = None if jvp is None else Jvp(parsed, jvp)
    gradient = backward if backward is None or backward is False else Backward(parsed, backward)
    stand_in = None if onnx is None else StandIn(parsed, onnx)
    module = _importable(sys._getframe(1))
    if not isinstance(variants, Mapping | None) or not isinstance(entry, str | None):
        raise SignatureError("entry= is a function's name, and variants= a dict such as {'C': (64, 128)}")
    if not all(isinstance(choice, bool | None) for choice in (pure, capturable, replay)):
        raise SignatureError(f"{parsed.qualified_name}: replay=, pure= and capturable= are True or False")
    others = tuple(overloads.items()) if isinstance(overloads, Mapping) else ()
    if not isinstance(overloads, Mapping | None) or not all(callable(each) for pair in others for each in pair):
        raise SignatureError(f"{parsed.qualified_name}: overloads= is a dict of functions, {{condition: overload}}")
    if not isinstance(autotune, bool):
        raise SignatureError(f"{parsed.qualified_name}: autotune= is True or False; the values to try go in tune=")
    if capturable and parsed.found:
        raise SignatureError(
            f"{parsed.qualified_name} cannot be capturable: only the data decides '{parsed.found[0]}', and learning "
            "it waits for the GPU"
        )

    def define(forward: Declared | HostSide) -> handles.Op:
        definition = Definition(
            parsed,
            forward,
            gradient,
            module,
            pure=pure,
            capturable=capturable,
            jvp=tangent,
            onnx=stand_in,
            overloads=others,
        )
        return handles.define(definition)

    sizes = {"threads": threads, "grid": grid, "block": block, "shared": shared}
    sizes |= {"cluster": cluster, "cooperative": cooperative or None}
    launch_given = [keyword for keyword, size in sizes.items() if size is not None]
    keywords = (
        "threads=, grid=, block= and shared=" if cluster is None and not cooperative else "cluster= and cooperative="
    )
    if source is None and launch_given:
        raise SignatureError(f"{parsed.qualified_name}: {keywords} need a source= to launch")

    if source is not None or cpu is not None:
        if replay:
            raise SignatureError(f"{parsed.qualified_name}: replay= is for a Python host side; this op runs no Python")
        launch = Launch.of(parsed, threads, grid, block, shared, dict(program.options.defines), cluster, cooperative)
        declared = Declared(parsed, program, entry or parsed.name, launch, dict(variants or {}), autotune)
        if kernel := declared.builds.kernel:
            lint.in_launch(parsed, kernel, launch_given, program.options.include_dirs)
        elif launch_given:
            raise SignatureError(
                f"{parsed.qualified_name}: its entry is a host function, which makes its own launches. Leave out "
                f"{keywords}, or mark the entry __global__, or name a kernel in entry="
            )
        return define(declared)
    if entry or variants or program.options != Options():
        raise SignatureError(f"{parsed.qualified_name} has no source to build; give those settings to its ow.Module")
    if scratch is not None:
        raise SignatureError(f"{parsed.qualified_name}: scratch= needs a source; a host side allocates its own")
    return lambda function: define(HostSide(parsed, function, replay, autotune))


def _importable(frame: FrameType) -> str | None:
    """The module at whose top level `frame` runs, if importing it by name would run it again."""
    spec = frame.f_globals.get("__spec__")
    is_top_level = frame.f_code.co_name == "<module>" and frame.f_code.co_filename == getattr(spec, "origin", None)
    return spec.name if spec and is_top_level and spec.name == frame.f_globals.get("__name__") else None
