"""The one namespace that a signature's arguments, results, dimensions and type variables share."""

from __future__ import annotations

import keyword
from collections.abc import Collection, Iterable

from opweld.signature.dtypes import DTYPES
from opweld.signature.expression import Expression
from opweld.signature.reader import Reader, Word, suggestion

_CXX_KEYWORDS = """
    alignas alignof asm auto bool case catch char class const constexpr const_cast decltype default delete do
    double dynamic_cast enum explicit export extern false float friend goto inline int long mutable namespace new
    noexcept nullptr operator private protected public register reinterpret_cast short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true typedef typeid typename union
    unsigned using virtual void volatile xor threadIdx blockIdx blockDim gridDim warpSize"""


class Names:
    def __init__(self, reader: Reader, defines: Iterable[str]) -> None:
        self.reader = reader
        self.roles = dict.fromkeys(defines, "a define")

    def claim(self, token: Word, role: str, name: str | None = None) -> None:
        """Reserves the token's text, or a `name` derived from it. Fails if that is a keyword or is already used."""
        name = name or token.text
        if keyword.iskeyword(name) or name in _CXX_KEYWORDS.split():
            self.reader.fail(f"'{name}' is a keyword, so it cannot be {role}", token.start)
        if name.startswith("_"):
            self.reader.fail("a name cannot begin with '_'", token.start)
        if name in self.roles:
            self.reader.fail(f"'{name}' is already {self.roles[name]}, so it cannot be {role} too", token.start)
        self.roles[name] = role


def check_names(
    reader: Reader, expression: Expression, known: Collection[str], types: Collection[str], advice: str = ""
) -> None:
    """Fails at the first name of the expression that is not `known`."""
    sizes = [*DTYPES, *types, *(f"acc({variable})" for variable in types)]
    for operation, name, start in expression.steps:
        if operation == "name" and name not in known:
            hint = suggestion(name, known) or (
                f". There are: {', '.join(known) or 'none'}. A dimension is bound where it stands alone in an argument,"
                " or is the one unknown of a linear expression there" + advice
            )
            reader.fail(f"'{name}' is not a dimension or a scalar that can be used here{hint}", start)
        if operation == "sizeof" and name not in sizes:
            reader.fail(f"'{name}' is not a dtype or a type variable{suggestion(name, sizes)}", start)
