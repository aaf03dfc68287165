"""`jt.compile_custom_op`: an op from a C++ struct. include/jittor/call.h is the other end of each step here."""

from __future__ import annotations

import array
import ctypes
import enum
import itertools
import json
import re
import struct
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.frontends.jittor import builtin_ops, constructors, jit_key, settings, var
from opweld.frontends.jittor.builds import UnitKernels
from opweld.frontends.jittor.custom_unit import OpClass
from opweld.frontends.jittor.unit import Unit
from opweld.kernels import modes
from opweld.kernels.targets import CPU
from opweld.source.text import Caller

_MAX_NESTING = 32
_RunOp = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)

_compiled: dict[str, CustomOp] = {}


class _Action(enum.IntEnum):
    CONSTRUCT = 0
    RUN = 1
    DIFFERENTIATE = 2
    DESTROY = 3


class _Exchange(ctypes.Structure):
    _fields_ = (("call", ctypes.c_void_p), ("words", ctypes.c_void_p), ("run_op", _RunOp), ("answer", ctypes.c_char_p))


def compile_custom_op(header: str, source: str, op_name: str, warp: bool = True) -> CustomOp:
    """Builds the op `op_name`, whose struct is `OpNameOp`, and returns a function with its constructor's parameters.

    `warp` wraps both texts in the usual includes and `namespace jittor`.
    """
    if not isinstance(op_name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", op_name):
        raise ValueError(f"an op's name is like 'my_add', for the struct MyAddOp; got {op_name!r}")
    frame = sys._getframe(1)
    texts = Unit.of_parts({"header": header, "source": source}, Caller(frame.f_code.co_filename, frame.f_lineno))
    op = _compiled[op_name] = CustomOp(OpClass(op_name, texts, bool(warp)))
    return op


class CustomOp:
    def __init__(self, definition: OpClass) -> None:
        self.__name__ = definition.name
        self._definition = definition
        self._constructors = constructors.find(definition.texts, definition.struct)
        self._flags = settings.current().compiler_flags
        self._has_jit_run = {is_cuda: definition.defines_jit_run(is_cuda) for is_cuda in (False, True)}
        self._control = UnitKernels(self.__name__, definition.control(self._constructors), False, self._flags, ())
        self._control.on(CPU)  # so that a compile error comes now
        self._builds: dict[tuple[Any, ...], UnitKernels] = {}

    def __repr__(self) -> str:
        return f"<opweld.jittor op {self.__name__}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__)(*arguments, **keywords)
        return self._call(arguments, keywords, 0)

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any], depth: int) -> Any:
        index, words, inputs = self._bind(arguments, keywords)
        is_tracked = var.is_tracked(self.__name__, inputs)
        call = _Invocation(self, depth)
        if forwarded := call.construct([len(inputs), index, *words], inputs):
            results = [result.as_subclass(var.Var) for result in forwarded]
        else:
            results = list(map(var.adopted, _OpGradient.apply(call, *inputs) if is_tracked else call.run(inputs)))
        return results if len(results) > 1 or self._constructors[index].returns_list else results[0]

    def _bind(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[int, list[int], list[torch.Tensor]]:
        """The first constructor that fits, its arguments as words, and the tensors among them."""
        inputs: list[torch.Tensor] = []

        def describe(tensor: torch.Tensor) -> list[int]:
            inputs.append(tensor)
            return _described(len(inputs) - 1, tensor)

        mismatches = []
        for index, constructor in enumerate(self._constructors):
            inputs.clear()
            try:
                given = constructor.bind(self.__name__, arguments, keywords)
                return index, constructor.words(self.__name__, given, describe), inputs
            except TypeError as error:
                mismatches.append(str(error))
        raise TypeError("; or ".join(mismatches))

    def _jit(
        self, key: str, is_cuda: bool, counts: tuple[int, int], index_type: str, flags: tuple[str, ...]
    ) -> UnitKernels:
        if (builds := self._builds.get(known := (key, is_cuda, counts, index_type, flags))) is None:
            names = [*(f"input{i}" for i in range(counts[0])), *(f"output{i}" for i in range(counts[1]))]
            defines = jit_key.defines(self.__name__, key) | {"index_t": index_type}
            unit = self._definition.jit(defines, is_cuda, names)
            builds = self._builds[known] = UnitKernels(
                self.__name__, unit, is_cuda, self._flags + flags, ("call", *names)
            )
        return builds


def _described(number: int, tensor: torch.Tensor) -> list[int]:
    return [number, tensor.ndim, *tensor.shape, *constructors.text_words(var.DTYPE_NAMES[tensor.dtype])]


class _Invocation:
    """One C++ op object, which lives until its gradients can no longer be asked for.

    C++ knows tensors by number: the inputs count from 0, the outputs down from -1.
    """

    def __init__(self, op: CustomOp, depth: int) -> None:
        self._op = op
        self._label = op.__name__
        self._setting = settings.current()
        self._depth = depth
        self._exchange = _Exchange()
        self._numbers = itertools.count(2**32)
        weakref.finalize(self, _destroy, op._control, self._exchange).atexit = False

    def construct(self, words: list[int], inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Returns the results if the constructor forwarded them."""
        self._outputs, (forwarded, self._key, *self._flags) = self._act(
            _Action.CONSTRUCT, words, dict(enumerate(inputs))
        )
        if bool(forwarded) == bool(self._outputs):
            raise Error(f"{self._label}: a constructor calls either create_output or forward, once or more")
        return forwarded

    def run(self, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        op, setting = self._op, self._setting
        has_cpu, has_cuda = (bool(self._flags[is_cuda]) and op._has_jit_run[is_cuda] for is_cuda in (False, True))
        is_cuda, device, home = setting.place(self._label, given, has_cpu, has_cuda)
        inputs = [var.packed(self._label, tensor, device) for tensor in given]
        outputs = [
            torch.empty(size=list(map(abs, shape)), dtype=var.dtype_of(f"{self._label}: output", dtype), device=device)
            for shape, dtype in self._outputs
        ]
        if has_cpu or has_cuda:
            index_type = var.index_type(map(torch.Tensor.numel, inputs + outputs))
            builds = op._jit(self._key, is_cuda, (len(inputs), len(outputs)), index_type, setting.compiler_flags)

            def launch() -> None:
                self._cut(outputs, self._step(lambda address: builds.call(address, *inputs, *outputs), [], {}))

            if modes.current() is modes.Mode.CHECKED:
                var.run_checked(self._label, outputs, launch)
            else:
                launch()
        elif any(op._has_jit_run.values()):
            raise Error(f"{self._label}: its flags (NodeFlags::_cpu, _cuda) allow no device that it has a jit_run for")
        else:
            self._cut(outputs, self._act(_Action.RUN, [tensor.data_ptr() for tensor in inputs + outputs], {}))
        return outputs if device is home else [output.to(home) for output in outputs]

    def _cut(self, outputs: list[torch.Tensor], shapes: list[Any]) -> None:
        for i, (output, (shape, _)) in enumerate(zip(outputs, shapes, strict=True)):
            var.cut(self._label, i, output, shape)

    def gradient(self, which: int, dout: torch.Tensor, index: int, saved: dict[int, torch.Tensor]) -> Any:
        """Calls the op's `grad` for output `which` and input `index`. Gives a tensor or None."""
        number = next(self._numbers)
        return self._act(_Action.DIFFERENTIATE, [which, index, *_described(number, dout)], saved | {number: dout})

    def _act(self, action: _Action, words: list[int], tensors: dict[int, torch.Tensor]) -> Any:
        return self._step(lambda address: self._op._control.call(int(action), address), words, tensors)

    def _step(self, enter: Callable[[int], None], words: list[int], tensors: dict[int, torch.Tensor]) -> Any:
        sent = [array.array("q", words)]
        raised: list[BaseException] = []

        def run_op(request: bytes) -> int | None:
            try:
                name, *arguments = self._decoded(request, tensors)
                result = tensors[number := next(self._numbers)] = self._run_other(name, arguments)
                sent.append(array.array("q", _described(number, result)))
                return sent[-1].buffer_info()[0]
            except BaseException as error:  # it cannot pass through C++, and is raised again below
                raised.append(error)
                return None

        self._exchange.words = sent[0].buffer_info()[0]
        self._exchange.run_op = _RunOp(run_op)
        try:
            enter(ctypes.addressof(self._exchange))
        except Error:
            if not raised:
                raise
        finally:
            self._exchange.run_op = _RunOp()
        if raised:
            raise raised.pop()
        return self._decoded(self._exchange.answer, tensors)

    def _decoded(self, text: bytes, tensors: dict[int, torch.Tensor]) -> Any:
        def tagged(item: dict[str, int]) -> Any:
            if "real" in item:
                return struct.unpack("d", struct.pack("q", item["real"]))[0]
            if item["var"] not in tensors:
                raise Error(f"{self._label} used a Var that has no values yet, or one that an earlier step made")
            return tensors[item["var"]]

        # Most answers contain no JSON object, and passing a hook makes json create a new decoder.
        return json.loads(text.decode(errors="replace"), object_hook=tagged if b"{" in text else None)

    def _run_other(self, name: str, arguments: list[Any]) -> torch.Tensor:
        if name in builtin_ops.OPS and name not in _compiled:
            return builtin_ops.OPS[name](*arguments)
        if name not in _compiled:
            known = ", ".join([*builtin_ops.OPS, *_compiled])
            raise Error(f"{self._label} asks get_op_info for '{name}', which opweld.jittor lacks. It has: {known}")
        if self._depth >= _MAX_NESTING:
            raise Error(f"{self._label}: ops construct one another more than {_MAX_NESTING} deep")
        result = _compiled[name]._call(arguments, {}, self._depth + 1)
        return result[0] if isinstance(result, list) else result


def _destroy(control: UnitKernels, exchange: _Exchange) -> None:
    if exchange.call:
        control.call(int(_Action.DESTROY), ctypes.addressof(exchange))


class _OpGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Invocation, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = call.run(inputs)
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *douts: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        tensors = ctx.saved_tensors
        inputs, outputs = tensors[: -len(douts)], tensors[-len(douts) :]
        saved = dict(enumerate(inputs)) | {-1 - i: output for i, output in enumerate(outputs)}
        gradients: list[torch.Tensor | None] = [None] * len(inputs)
        for (index, like), (which, dout) in itertools.product(enumerate(inputs), enumerate(douts)):
            is_needed = ctx.needs_input_grad[1 + index] and dout is not None
            if is_needed and (part := ctx.call.gradient(which, dout, index, saved)) is not None:
                part, total = part.to(like.device), gradients[index]
                gradients[index] = part if total is None else total + part
        return None, *gradients
