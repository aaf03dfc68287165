"""Rewrites uses of a kernel's address that would prevent inlining, or would build a kernel that never runs."""

from __future__ import annotations

from opweld.source.code import Code

_KERNEL_ARGUMENT = {
    "cudaFuncSetAttribute": 0,
    "cudaFuncSetCacheConfig": 0,
    "cudaFuncGetAttributes": 1,
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor": 1,
    "cudaOccupancyMaxPotentialBlockSize": 2,
}


def drop_unread(code: Code) -> None:
    """Makes the kernel argument of these calls unevaluated: the CPU ignores it, but its name is still checked."""
    for call in code.where(*_KERNEL_ARGUMENT):
        if call + 1 in code.closer and (not code.is_name(call - 1) or code.words[call - 1] == "return"):
            place = _KERNEL_ARGUMENT[code.words[call]]
            for first, end in code.split(call + 2, code.closer[call + 1])[place : place + 1]:
                if first < end and not {"[", "{"} & set(code.words[first:end]):
                    code.prepend(first, "sizeof(::ow::emulate::unread(")
                    code.append(end - 1, "))")


def make_constant(code: Code) -> None:
    """`auto kernel = &name<T>; kernel<<<...>>>(...)`: the pointer becomes a constant."""
    words = code.words
    launched = {words[i - 1] for i in code.where("<<<")}
    for start in code.where("auto"):
        if words[start + 1] not in launched or words[start + 2] != "=":
            continue
        end = code.find(start, ";")
        is_plain = words[code.lead[start] : start] in ([], ["const"]) and words[end] == ";"
        if is_plain and _names_a_function(code, start + 3, end) and _never_changes(code, start + 1):
            code.prepend(start, "static constexpr ")


def _names_a_function(code: Code, first: int, end: int) -> bool:
    """Whether the range is a name with `&` or with template arguments. A bare name could be another pointer."""
    has_address = code.words[first] == "&"
    outer = code.outermost(first + has_address, end)
    is_one_name = all(code.is_name(i) or code.words[i] == "::" for i in outer)
    is_called = any(code.words[i] in ("(", "[", "{") for i in code.level(first, end))
    return is_one_name and not is_called and (has_address or code.words[end - 1] == ">")


def _never_changes(code: Code, name: int) -> bool:
    """Whether the variable is only launched, or passed to CUDA's functions."""
    words = code.words
    uses = (i for i in range(name + 1, code.closer.get(code.scope[name], 0)) if words[i] == words[name])
    return code.scope[name] >= 0 and all(words[i + 1] == "<<<" or _is_for_cuda(code, i) for i in uses)


def _is_for_cuda(code: Code, use: int) -> bool:
    words = code.words
    calls = (i for i in range(code.lead[use], use) if words[i].startswith(("cudaFunc", "cudaOccupancy")))
    is_argument = words[use - 1] != "&" and words[use + 1] in (",", ")")
    return is_argument and any(code.closer.get(i + 1, 0) > use for i in calls)
