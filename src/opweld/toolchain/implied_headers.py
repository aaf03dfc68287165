"""Headers that source may count on without including them, as nvcc or torch's headers would have.

Reading them takes longer than a small build, and `half` is also a common name for a variable. So a source gets one
only after it has failed to build without.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from opweld.toolchain.request import Rejected

TEXTURES = r"cuda(?:Texture|Surface|Array|Channel|Resource|Extent|PitchedPtr|Memcpy3D|Malloc3D)|(?:tex|surf)[123]D"
"""The prefixes of the names that texture_types.h declares for the CPU."""
DROPPED_CUB = {"opweld/dropped_cub.h": r'namespace "cub" has no member "(?:Sum|Min|Max|Equality|Inequality)"'}
"""The header for names that CUB has dropped, and the error by which nvcc and NVRTC show that it is needed."""
_SIGNS = {
    **DROPPED_CUB,
    "texture_types.h": rf"\b(?:{TEXTURES})",
    "cuda_fp16.h": r"\b(?:nv_|__)?half2?\b|\b__\w*(?:2half|half2)|\b__h[a-z]{2,}",
    "cuda_bf16.h": r"\b(?:nv_|__)\w*bfloat16",
    "cuda_fp8.h": r"\b__nv_fp8",
    "opweld/random.h": r"\bRandom\b",
    "type_traits": r"\b(?:is_|remove_|add_|make_(?:un)?signed|enable_if|conditional|decay|common_type|declval)"
    r"|\b(?:(?:true|false|underlying)_type|(?:integral|bool)_constant|void_t|(?:con|dis)junction)",
    "utility": r"std\b.*\b(?:move|forward|swap|exchange|(?:make_)?pair|\w+_sequence)\b",
    "limits": r"\bnumeric_limits\b",
    "algorithm": r"std\b.*\b(?:min|max|clamp)\b",
    "cmath": r"std\b.*\b(?:f?abs|sqrt|exp|log|pow|a?(?:sin|cos|tan)|floor|ceil|round|fm[aio]|is(?:nan|inf|fin))",
    "cstddef": r"std\b.*\b(?:size_t|ptrdiff_t|nullptr_t)\b|\boffsetof\b",
    "cstdint": r"std\b.*\bu?int\w+_t\b|\bU?INT\d+_(?:MIN|MAX|C)\b|\bSIZE_MAX\b",
    "cfloat": r"\b(?:FLT|DBL)_[A-Z]",
}
_CLASH = "redefinition|redeclar|conflicting|already been|ambiguous"

_Result = TypeVar("_Result")


def attempt(build: Callable[[Sequence[str]], _Result]) -> _Result:
    """Calls `build` with no extra headers, then with more for as long as the compiler's errors suggest any."""
    headers: list[str] = []
    first = None
    while True:
        try:
            return build(headers)
        except Rejected as error:
            if first and re.search(_CLASH, error.log) and not re.search(_CLASH, first.log):
                raise first from None  # the source has a `half` of its own
            first = first or error
            errors = "\n".join(re.findall(r"\berror\b.*\n?.*", error.log))  # each with the line that it quotes
            wanted = [name for name, sign in _SIGNS.items() if name not in headers and re.search(sign, errors)]
            if not wanted:
                raise
            headers += wanted
