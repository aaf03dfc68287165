"""Rewrites what macros cannot, so that the host compiler takes preprocessed CUDA source.

That is `__shared__`, `<<<>>>`, inline PTX, the usual index, loops that wait, the way to `__activemask()`, conversions
that overflow and, for checked mode, `return;`, launch bounds, `__device__` variables and locals that have no value.
The user's macros are gone by then, so they cannot reach what is inserted. Every line keeps its number. What is
malformed is left for the compiler.
"""

from __future__ import annotations

import re

from opweld.source import aliases, indices, lanes, launches, overflow, spins, subscripts, syntax, unset, variables
from opweld.source.code import Code, users_spans
from opweld.source.cooperation import Reach
from opweld.source.ptx.translate import translate


def rewrite(text: str, *, checked: bool = False, warns_of_turns: bool = False, refuses_late: bool = False) -> str:
    """C++ for the host compiler, from CUDA source that has been through the preprocessor.

    With `warns_of_turns`, the launch of a kernel that has shared memory tells the runtime so. With `refuses_late`,
    PTX that the CPU lacks is an error only when it runs.
    """
    code = Code(translate(_with_kernel_types(text), refuses_late=refuses_late))
    variables.rewrite(code, checked)
    spins.give_way(code, checked)
    if checked:
        _check_launch_bounds(code)
        unset.give_values(code)
        _mark_returns(code)
    lanes.mark_paths(code)  # after all that adds statements, as it must be the last before a loop
    reach = Reach(code) if warns_of_turns else None
    aliases.make_constant(code)
    aliases.drop_unread(code)
    for i in code.where("<<<"):
        _launch(code, i, reach)
    if not checked:
        for i in code.where("="):
            indices.read_counter(code, i)
        overflow.saturate(code)
        return code.edited()
    checks_indices = "bool may_stray(" in text
    if checks_indices:
        subscripts.mark(code)
    overflow.saturate(code)
    unmarked = re.sub(
        rf"{variables.DEVICE}\b|{unset.KERNEL}\b", "", code.edited()
    )  # libraries' headers have the marks too
    return subscripts.listed(unmarked) if checks_indices else unmarked


def _with_kernel_types(text: str) -> str:
    named = re.search(f"{launches.KERNELS}(.*)", text)
    if not named:
        return text
    parts, done = [], 0
    for start, end in users_spans(text):
        parts += [text[done:start], launches.keep_kernel_types(text[start:end], named[1].split())]
        done = end
    return "".join([*parts, text[done:]]).replace(named[0], "")


def _launch(code: Code, start: int, reach: Reach | None) -> None:
    """A lambda calls the kernel, so that overloads, deduction and default arguments work as in a call."""
    words = code.words
    close = code.find(start + 1, ">", "<<<", ";")
    while words[close] == ">" and words[close : close + 4] != [">", ">", ">", "("]:
        close = code.find(close + 1, ">", "<<<", ";")
    if words[close] != ">" or close + 3 not in code.closer:
        return
    if (callee := syntax.operand_start(code, start)) == start:
        return

    parameters, arguments = "const auto&... ow_a", "ow_a..."
    given = code.split(close + 4, code.closer[close + 3])
    # These are null pointers only where they are written out.
    nulls = {n: words[a] for n, (a, b) in enumerate(given) if b == a + 1 and words[a] in ("0", "__null")}
    if nulls and not any(words[b - 1] == "..." for _, b in given):
        parameters = ", ".join(f"const auto& ow_a{n}" for n in range(len(given)))
        arguments = ", ".join(nulls.get(n, f"ow_a{n}") for n in range(len(given)))
    name = re.sub(r"[^\w:]", "", "".join(words[callee : min(start, callee + 32)]).split("<")[0])
    warns = reach and any(words[i] == "__shared__" for i in reach.of(name))
    literal = f'::ow::emulate::taking_turns("{name}")' if warns else f'"{name}"'
    launch, end = f"::ow::emulate::launch({literal}, [=]({parameters}) {{ ", ")"
    if "{" not in words[callee:start]:  # a lambda or a statement cannot be repeated inside decltype
        types = f"decltype(::ow::emulate::parameters_of({code.spelling(callee, start)}, ow_any))"
        launch, end = f"::ow::emulate::converting([&](auto ow_any) -> {types} {{ return {{}}; }}, {launch}", "))"
    code.prepend(callee, launch)
    code.replace(start, f"({arguments}); }}, ")
    code.replace(close, end, through=close + 2)


def _mark_returns(code: Code) -> None:
    for i in code.where("return"):
        if code.words[i + 1] == ";":
            code.prepend(i, "{ ::ow::emulate::returned(); ")
            code.append(i + 1, " }")


def _check_launch_bounds(code: Code) -> None:
    """Each kernel's bounds become a call at the start of its body."""
    done = -1
    for mark in code.where("__ow_launch_bounds__"):
        if mark < done or mark + 1 not in code.closer:
            continue
        close = code.closer[mark + 1]
        code.replace(mark, "", through=close)
        done = code.find(close + 1, "{", ";")
        if code.words[done] == "{":
            code.append(done, f" ::ow::emulate::launch_bounds{code.spelling(mark + 1, close + 1)};")
