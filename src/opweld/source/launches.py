"""What CUDA source's text says about its launches: who makes them, and which kernels it takes the address of."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from opweld.source.tokens import LAUNCH, Token, tokenize

KERNELS = "#pragma opweld_kernels "
_RUNTIME_CALL = r"cuda[A-Z]\w*"
_CAST = (
    r"(?:\(\s*(?:const\s+)?void\s*\*\s*\)|reinterpret_cast\s*<\s*(?:const\s+)?void\s*\*\s*>(?=\s*\())"
    r"\s*(?P<open>\(\s*)?(?:&\s*)?(?P<path>(?:\w+::)*)(?P<name>\w+)"
)


def launches_from_host(text: str) -> bool:
    """Whether a function that is neither a kernel nor `__device__` uses `<<<>>>` or calls the CUDA runtime."""
    if not re.search(LAUNCH, text) and not ("cuda" in text and re.search(rf"\b{_RUNTIME_CALL}\s*\(", text)):
        return False
    return any(
        not on_device and depth and (token.kind == "launch" or re.fullmatch(_RUNTIME_CALL, token.text))
        for token, depth, on_device in _with_sides(text)
    )


def launches_from_device(text: str) -> bool:
    """Whether a kernel or a `__device__` function uses `<<<>>>`."""
    return bool(_child_launches(text))


def check_child_launches(text: str) -> str:
    """For nvcc: CUDA drops a failed launch from a kernel in silence, so each gets an ow::nvcc::ChildLaunch."""
    cuts = [token.start + len(token.text) for token in _child_launches(text)]
    parts = (text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True))
    return "::ow::nvcc::ChildLaunch() = ".join(parts)


def _child_launches(text: str) -> list[Token]:
    sides = _with_sides(text) if re.search(LAUNCH, text) else ()
    return [token for token, _, on_device in sides if on_device and token.kind == "launch"]


def _with_sides(text: str) -> Iterator[tuple[Token, int, bool]]:
    """Each token, the number of braces around it, and whether it is in a declaration of device code."""
    depth, device_depth = 0, None
    for token in tokenize(text):
        depth += (token.text == "{") - (token.text == "}")
        if device_depth is None and token.text in ("__global__", "__device__"):
            device_depth = depth
        elif device_depth is not None and token.text in ("}", ";") and depth <= device_depth:
            device_depth = None
        yield token, depth, device_depth is not None


def kernel_names(text: str) -> set[str]:
    """The names of the `__global__` functions that the text declares, in macros too."""
    bounds = r"(?:\s*__\w+__\s*\((?:[^()]|\([^()]*\))*\))*"
    return set(re.findall(rf"(?:__global__[^;{{}}]{{0,400}}?\bvoid|\bvoid\s+__global__){bounds}\s+(\w+)\s*\(", text))


def naming_kernels(texts: Iterable[str]) -> str:
    """A line that carries the kernels' names through the preprocessor, which drops `__global__`."""
    return f"{KERNELS}{' '.join(sorted({name for text in texts for name in kernel_names(text)}))}\n"


def keep_kernel_types(text: str, kernels: Collection[str]) -> str:
    """For the CPU: makes each `(void*)kernel<T>` tell cudaLaunchKernel what the kernel's parameters are."""
    parts, done = [], 0
    casts = [cast for cast in re.finditer(_CAST, text) if cast["name"] in kernels]
    for cast, limit in zip(casts, [*(cast.start() for cast in casts), len(text)][1:], strict=True):
        end = cast.end() + _template_arguments(text[cast.end() : limit])
        lines = "".join(re.findall(r"\\?\n", text[cast.start() : cast.start("path")]))
        erased = f"::ow::emulate::erased<{text[cast.start('path') : end]} >"
        parts += [text[done : cast.start()], "(" if cast["open"] else "", lines, erased, f'("{cast["name"]}")']
        done = end
    return "".join([*parts, text[done:]])


def erased_names(text: str) -> set[str]:
    """The names that the text casts to `void*`. Some may be kernels."""
    return {cast["name"] for cast in re.finditer(_CAST, text)}


def note_kernels(text: str, kernels: Collection[str]) -> str:
    """Registers the parameter types of these kernels where they are defined, for casts in files of plain C++."""
    parts, done, name, head, depth = [], 0, "", list[str](), 0
    for token in tokenize(text) if kernels else ():
        if name:
            depth += (token.text == "{") - (token.text == "}")
            if not depth:
                end = token.start + 1
                parts += [text[done:end], f' static void* ow_noted_{end} = ::ow::emulate::erased<{name}>("{name}");']
                done, name = end, ""
        elif token.text in ("{", "}", ";"):
            if token.text == "{" and "__global__" in head and "template" not in head:
                name, depth = min(kernel_names(" ".join(head)).intersection(kernels), default=""), 1
            head = []
        elif token.kind != "directive":
            head.append(token.text)
    return "".join([*parts, text[done:]])


def _template_arguments(text: str) -> int:
    """The length of the template argument list that the text begins with, or 0."""
    angles = parentheses = 0
    for token in tokenize(text):
        parentheses += (token.text == "(") - (token.text == ")")
        if not angles and token.text != "<":
            break
        if not parentheses:
            angles += (token.text == "<") - (token.text == ">")
        if not angles:
            return token.start + 1
    return 0
