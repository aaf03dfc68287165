"""The two-phase call of an aclnn operator: plan and size the workspace, then launch."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p
from typing import Any, Protocol

from opweld.backends.ascend import search
from opweld.backends.ascend.descriptors import Descriptors, function
from opweld.errors import KernelError, SignatureError, ToolchainError

_PLAN = "GetWorkspaceSize"


class Queue(Protocol):
    """The workspace and the stream that the framework provides for one call."""

    def workspace(self, size: int) -> int:
        """The address of `size` bytes that stay valid for work put on the stream during this call."""

    def stream(self) -> int: ...


def check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"aclnn[A-Za-z0-9_]+", name):
        raise SignatureError(f"an aclnn operator has a name such as 'aclnnAddCustom', got {name!r}")
    if name.endswith(_PLAN):
        raise SignatureError(f"name the operator, {name.removesuffix(_PLAN)}: both its phases are called")


def call(name: str, arguments: Sequence[Any], queue: Queue) -> None:
    library = search.find(name, name + _PLAN)
    with Descriptors() as descriptors:
        converted = []
        for position, argument in enumerate(arguments, 1):
            try:
                converted.append(descriptors.convert(argument))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{name}: argument {position} {error}") from None
        size, executor = c_uint64(), c_void_p()
        _check(name + _PLAN, getattr(library, name + _PLAN)(*converted, byref(size), byref(executor)))
        try:
            workspace = queue.workspace(size.value) if size.value else None
            # Get the stream last. That drains torch_npu's task queue, so all earlier work is on the stream before ours.
            stream = queue.stream()
        except BaseException:
            _abandon(executor)
            raise
        _check(name, getattr(library, name)(c_void_p(workspace), size, executor, c_void_p(stream)))


def _check(name: str, status: int) -> None:
    if status == 0:
        return
    message = b""
    with contextlib.suppress(ToolchainError):
        message = function("aclGetRecentErrMsg", c_char_p)() or b""
    reason = message.decode(errors="replace").strip() or "CANN gave no reason; see its log"
    raise KernelError(f"{name} failed with status {status}: {reason}")


def _abandon(executor: c_void_p) -> None:
    """Frees an executor whose second phase, which normally frees it, will not run.

    It must be marked repeatable first.
    """
    with contextlib.suppress(ToolchainError):
        if function("aclSetAclOpExecutorRepeatable", c_int)(executor) == 0:
            function("aclDestroyAclOpExecutor", c_int)(executor)
