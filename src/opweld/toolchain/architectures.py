"""GPU architectures: the names that users write, and what to build for one that a compiler does not know."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from opweld.toolchain.flags import Option

# As torch reads them in TORCH_CUDA_ARCH_LIST.
_FAMILIES = {
    "Kepler": "3.5+PTX",
    "Kepler+Tesla": "3.7",
    "Maxwell": "5.0 5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
}
# Their machine code runs on no other GPU.
_EMBEDDED = (53, 62, 72, 87, 88, 101, 110)


def words_of(listed: str) -> list[str]:
    """The items of a list such as `Ampere;9.0`, with numbers for the names of families."""
    return [each for word in re.findall(r"[^\s;,]+", listed) for each in _FAMILIES.get(word, word).split()]


def named(word: str) -> list[str]:
    """`sm_86` and `compute_86` for `8.6+PTX`. Empty if the word is not an architecture."""
    if not (match := re.fullmatch(r"(?:sm_([1-9]\d\d?)|([1-9]\d?)\.(\d))([af]?)(\+PTX)?", word, re.ASCII)):
        return []
    number = (match[1] or match[2] + match[3]) + match[4]
    return [f"sm_{number}", f"compute_{number}"] if match[5] else [f"sm_{number}"]


def number_of(architecture: str) -> int:
    return int(architecture.partition("_")[2].rstrip("af"))


def in_full(architecture: str) -> str:
    """The form with the architecture-specific instructions: `sm_90a` for `sm_90`."""
    return f"{architecture}a" if architecture[-1].isdigit() and number_of(architecture) >= 90 else architecture


def usual(architecture: str) -> str:
    """What to build by default: `sm_90a` for `sm_90`, whose machine code runs on no other GPU anyway."""
    return in_full(architecture) if architecture == "sm_90" else architecture


def lacking_instructions(log: str) -> set[int]:
    """The architectures, by number, for which a compiler refused an instruction that their full form may have."""
    return {int(number) for number in re.findall(r"not supported on \.target 'sm_(9\d|\d{3})'", log)}


def macros(architecture: str, is_cuda: bool = True) -> tuple[str, ...]:
    """Flags that define nvcc's macros for this architecture in a build for the CPU. None for an empty name."""
    if not architecture:
        return ()
    number, suffix = number_of(architecture), usual(architecture)[-1]
    names = ["", "_LIST", *{"a": ["_SPECIFIC", "_FAMILY_SPECIFIC"], "f": ["_FAMILY_SPECIFIC"]}.get(suffix, [])]
    of_nvcc = [f"-D__CUDA_ARCH{name}__={number}0" for name in names]
    of_nvcc += [f"-D__CUDA_ARCH_FEAT_SM{number}_ALL=1"] if suffix == "a" else []
    of_nvcc += ["-D__CUDACC_VER_MAJOR__=13", "-D__CUDACC_VER_MINOR__=0"]
    return (f"-DOW_ARCH={number}", *(of_nvcc if is_cuda else ()))


def nearest(architecture: str, known: Collection[int]) -> list[str]:
    """The targets that run on this GPU, among a compiler's `known` ones, with PTX last. Empty if the GPU is too old."""
    number = number_of(architecture)
    if number in known:
        return [architecture]
    older = max((each for each in known if each < number and each not in _EMBEDDED), default=0)
    if older // 10 == number // 10 and architecture.startswith("sm_"):
        return [f"sm_{older}", f"compute_{older}"]
    return [f"compute_{older}"] if older else []


def as_asked(architecture: str, options: Iterable[Option]) -> str:
    """Adds the suffix of `sm_90a` or `sm_100f` if a flag asks for it. Flags do not otherwise choose the target."""
    asked = " ".join(option.value or "" for option in options if option.is_architecture)
    number = architecture.partition("_")[2]
    return architecture + next((suffix for suffix in "af" if f"_{number}{suffix}" in asked), "")
