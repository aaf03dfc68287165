"""`ow.export_library`: builds or records each op, and links the results with the runtime."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opweld.errors import CompileError, Error
from opweld.kernels.plan import Plan
from opweld.kernels.user_warning import warn
from opweld.packaging import architectures, destination
from opweld.packaging.export import calls, contents, gpus, linking, replayed
from opweld.packaging.export.calls import Arguments
from opweld.packaging.export.contents import Encoded, Side, StoredOp, Written
from opweld.packaging.export.declared import DeclaredSide
from opweld.packaging.export.functions import Functions, summary
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.forward.python import HostSide
from opweld.pytorch.handles import Op
from opweld.pytorch.tuning import definitions
from opweld.signature.expression import Expression
from opweld.signature.model import Tensor
from opweld.toolchain import bundle, process
from opweld.tuner import settings

_DEVICES = ("the CPU", "GPUs")


def export_library(
    ops: Any, path: str | os.PathLike[str], examples: Any = None, *, arch: str | Sequence[str] | None = None
) -> Path:
    """Writes a shared library that registers ops with libtorch when it is loaded, and returns its path.

    The library needs no Python, no opweld and no compiler, and serves every torch from 2.10 on.

    Args:
        ops: An op, an `ExportedProgram`, or a function or model that calls ops; or a list of those.
        path: The file to write, such as `"libops.so"`.
        examples: A list of calls, each a tuple of arguments; for several `ops`, a dict with such a list for each.
            A declared op takes any shapes, and needs none. An op with `replay=True` takes only the shapes, dtypes
            and scalars of its examples. A function or model is called with them, to find the ops that it uses.
            A program needs none if its shapes are fixed, or if its dynamic dimensions allow at most 256 shapes.
        arch: The GPUs to build for, such as `["8.0", "9.0"]`, or `"cpu"` for none. By default, as for a wheel.
    """
    target = _checked_path(path)
    chosen = architectures.choose_for_a_library([arch] if isinstance(arch, str | float | int) else arch or ())
    with settings.paused():
        found = calls.collect(ops, examples)
    forwards = [(_exportable(op, given), given) for op, given in found.items()]
    with process.build_pool(process.jobs()) as pool:
        functions = Functions(chosen, pool)
        started = {
            forward: [DeclaredSide(forward, given, functions, on_gpu) for on_gpu in (False, True)]
            for forward, given in forwards
            if isinstance(forward, Declared)
        }
        stored = [
            _stored(forward, _built(forward, started[forward], chosen.were_asked_for))
            if isinstance(forward, Declared)
            else _stored(forward, _recorded(forward, given, functions))
            for forward, given in forwards
        ]
        linking.link(contents.encode(contents.encode_ops(stored), functions.stored()), target)
    return target


def _checked_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"export_library takes the ops first and then a path; got {type(path).__name__} as the path")
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; name the library's file, such as {target / 'libops.so'}")
    destination.check_writable(target.parent)
    if target.suffix == ".so" and (module := target.with_suffix(".py")).exists():
        warn(f"Python would import {target} in place of {module}; name it lib{target.name}")
    return target


def _exportable(op: Op, examples: Sequence[Arguments]) -> Declared | HostSide:
    forward, found = op._definition.forward, op._definition.signature.found
    if isinstance(forward, Declared):
        return forward
    if not isinstance(forward, HostSide):
        reason = "it runs through Python code of the front end that defined it. Define it with ow.op"
    elif not forward.replay and found:
        reason = f"the size '{found[0]}' depends on the data, so its host side needs Python"
    elif not forward.replay:
        reason = "its host side needs Python. If that only allocates, fills, views and launches, give it replay=True"
    elif not examples:
        reason = "its Python host side has to be recorded for each shape. Pass examples=, a list of argument tuples"
    else:
        return forward
    raise Error(f"{op.name} cannot be exported: {reason}")


def _built(forward: Declared, sides: Sequence[DeclaredSide], gpus_were_asked_for: bool) -> list[Side]:
    """A failed build is a warning. It is an error if the op then has no code, or none for GPUs that were named."""
    name = forward.signature.qualified_name
    failures = [[e for each in side.functions.values() if (e := each.failure(side.on_gpu))] for side in sides]
    has_code = [
        any(each.failure(side.on_gpu) is None and any(each.outcomes(side.on_gpu)) for each in side.functions.values())
        for side in sides
    ]
    if not any(has_code) or (failures[1] and not has_code[1] and gpus_were_asked_for):
        raise (failures[1] or failures[0])[0]
    for device, side, failed in zip(_DEVICES, sides, failures, strict=True):
        if failed:
            count = f"{len(failed)} of {len(side.functions)}"
            warn(f"{count} builds of {name} for {device} are left out: {summary(failed[0])}")
    return [side.stored() for side in sides]


def _recorded(forward: HostSide, given: Sequence[Arguments], functions: Functions) -> list[Side]:
    """A failed recording is a warning. It is an error if it fails on every device, or on GPUs that were named."""
    name, chosen = forward.signature.qualified_name, functions.architectures
    devices = [gpus.CPU], gpus.to_record_for(chosen)
    sides: tuple[list[contents.Example], ...] = ([], [])
    for arguments in {replayed.described(forward.signature, each): each for each in given}.values():
        (cpu, cpu_failure), (gpu, gpu_failure) = (replayed.record(forward, arguments, functions, d) for d in devices)
        gpu_failure = None if isinstance(gpu_failure, replayed.Unsuited) else gpu_failure
        if failure := (cpu_failure if not gpu.records else None) or (gpu_failure if chosen.were_asked_for else None):
            kind = CompileError if isinstance(failure, CompileError) else Error
            device = _DEVICES[failure is gpu_failure]
            raise kind(f"{name} cannot be exported for {device} with {calls.shown(arguments)}: {failure}") from failure
        for device, failed in zip(_DEVICES, (cpu_failure, gpu_failure), strict=True):
            if failed:
                warn(f"{name} with {calls.shown(arguments)} is left out for {device}: {summary(failed)}")
        sides[0].append(cpu)
        sides[1].append(gpu)
    return [Side(examples=examples) for examples in sides]


def _stored(forward: Declared | HostSide, sides: Sequence[Side]) -> StoredOp:
    signature, plan = forward.signature, Plan(forward.signature)

    def written(text: str, expression: Expression) -> Written:
        slots = [plan.slot_names.index(name) for name in dict.fromkeys(expression.names)]
        return Written(text, slots, Encoded(plan.expression(expression)))

    requirements = [signature.requires] if signature.requires else []
    if isinstance(forward, Declared):
        words = plan.encode(forward.launch, [*signature.types, *forward.builds.values])
        definition, sizes = definitions.of_declared(forward), list(_sizes(forward))
    else:  # a requirement on tuned values was checked when the examples were recorded
        words, definition, sizes = plan.encode(None, []), definitions.of_host_side(forward), []
        requirements = [] if signature.requirement_is_tuned else requirements
    items = (*signature.arguments, *signature.results, *signature.scratch)
    return StoredOp(
        signature.qualified_name,
        signature.schema(),
        bundle.digest(json.dumps([signature.schema(), definition]).encode()),
        words,
        plan.names,
        [item.text if isinstance(item, Tensor) else item.kind for item in items],
        plan.slot_names,
        [written(each.text, each) for each in requirements],
        [written(f"{what}, {size.text}", size) for what, size in sizes],
        plan.slot_names.index(signature.tuned[0]) if signature.tune else -1,
        sides,
    )


def _sizes(forward: Declared) -> Iterator[tuple[str, Expression]]:
    signature, launch = forward.signature, forward.launch
    for tensor in (*signature.results, *signature.scratch):
        yield from ((f"a dimension of '{tensor.name}'", dim) for dim in tensor.dims)
    if forward.builds.kernel:
        yield from (("the block", size) for size in launch.block)
        yield from (("the grid", size) for size in launch.grid)
        yield from (("the shared memory", launch.shared), ("the cluster", launch.cluster))
