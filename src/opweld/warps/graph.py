"""A function's control flow: the order in which a warp runs its blocks, its loops and its dominators."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from opweld.warps.ir import WAITS, Block, Declined, Instruction, Routine, Value


class Graph:
    """The function must be `ordered`, so that a loop is the run of blocks from its header to its only latch."""

    def __init__(self, function: Routine) -> None:
        self.function = function
        self.labels = list(function)
        self.position = {label: i for i, label in enumerate(function)}
        self.sources = sources(function)
        self.dominator = _dominators(self.labels, self.sources)
        self.latch = {
            target: label
            for label, block in function.items()
            for target in block.targets
            if self.position[target] <= self.position[label]
        }
        """Each loop's latch, by its header."""
        self.loops: dict[str, tuple[str, ...]] = {}
        """The headers of the loops that hold each block, the innermost first."""
        around: tuple[str, ...] = ()
        for label in function:
            around = self.loops[label] = (label, *around) if label in self.latch else around
            if around and self.latch[around[0]] == label:
                around = around[1:]
        self.home = {each.name: label for label, block in function.items() for each in block.instructions}
        """The block that defines each value."""

    def body(self, header: str) -> list[str]:
        return self.labels[self.position[header] : self.position[self.latch[header]] + 1]

    def exits(self, header: str) -> set[str]:
        targets = {target for label in self.body(header) for target in self.function[label].targets}
        return {target for target in targets if header not in self.loops[target]}

    def dominates(self, first: str, second: str) -> bool:
        while self.position[second] > self.position[first]:
            second = self.dominator[second]
        return first == second

    def is_end(self, label: str) -> bool:
        """Whether a thread that comes here has nothing left to do."""
        block = self.function[label]
        return not block.instructions and not block.targets

    def holding(self, ops: Iterable[str]) -> set[str]:
        wanted = frozenset(ops)
        return {label for label, block in self.function.items() if any(i.op in wanted for i in block.instructions)}

    def leading_to(self, goals: Iterable[str], avoiding: Iterable[str] = ()) -> set[str]:
        """The goals, and the blocks with a path to one."""
        closed = set(avoiding)
        return reached(goals, lambda label: (source for source in self.sources[label] if source not in closed))


def sources(function: Routine) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {label: [] for label in function}
    for label, block in function.items():
        for target in block.targets:
            found[target].append(label)
    return found


def reached(starts: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(step(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def ordered(function: Routine) -> Routine:
    """Each block comes after those that lead to it, loops are unbroken, and each loop has one latch of its own."""
    function = _with_latches(_with_failures_returning(function))
    order = _reverse_postorder(function)
    position = {label: i for i, label in enumerate(order)}
    keys: dict[str, list[int]] = {label: [] for label in order}
    for header, body in _loops(function, order).items():
        for label in body:
            keys[label].append(position[header])
    return {label: function[label] for label in sorted(order, key=lambda label: [*keys[label], position[label]])}


def _reverse_postorder(function: Routine) -> list[str]:
    """Where there is a choice, a path on which no thread waits comes first, and otherwise the source's order holds."""
    into = sources(function)
    waits = reached(
        (label for label, b in function.items() if any(i.op in WAITS for i in b.instructions)), into.__getitem__
    )
    rank = {label: (label in waits, i) for i, label in enumerate(function)}
    order, seen = [], set()
    stack = [(next(iter(function)), False)]
    while stack:
        label, is_done = stack.pop()
        if is_done:
            order.append(label)
        elif label not in seen:
            seen.add(label)
            stack.append((label, True))
            stack += [(target, False) for target in sorted(function[label].targets, key=rank.__getitem__)]
    return order[::-1]


def _dominators(order: list[str], into: dict[str, list[str]]) -> dict[str, str]:
    """Each block's immediate dominator. Back edges are ignored."""
    position = {label: i for i, label in enumerate(order)}
    dominator: dict[str, str] = {}
    for label in order[1:]:
        common, *others = (source for source in into[label] if position[source] < position[label])
        for other in others:
            while common != other:
                if position[common] > position[other]:
                    common = dominator[common]
                else:
                    other = dominator[other]
        dominator[label] = common
    return dominator


def _loops(function: Routine, order: list[str]) -> dict[str, set[str]]:
    """The blocks of each loop by its header, outer loops first."""
    position, into = {label: i for i, label in enumerate(order)}, sources(function)
    loops = {}
    for header in order:
        if latches := [source for source in into[header] if position[source] >= position[header]]:
            loops[header] = reached([header, *latches], lambda label: into[label] if label != header else ())  # noqa: B023
            if order[0] in loops[header]:
                raise Declined("a goto or a switch jumps into the middle of a loop")
    return loops


def _with_latches(function: Routine) -> Routine:
    loops, into = _loops(function, _reverse_postorder(function)), sources(function)
    innermost = {label: header for header, body in loops.items() for label in body}
    function = dict(function)
    for header, body in loops.items():
        latches = [source for source in into[header] if source in body]
        if len(latches) == 1 and innermost[latches[0]] == header:
            continue
        latch, merged, kept = f"{header}.latch", [], []
        for each in function[header].instructions:
            if each.op == "phi":
                incoming = dict(zip(each.detail, each.operands, strict=True))
                operands = tuple(incoming.pop(source) for source in latches)
                merged.append(Instruction(f"{each.name}.latch", "phi", each.type, operands, tuple(latches)))
                each = each._replace(operands=(*incoming.values(), merged[-1].value), detail=(*incoming, latch))
            kept.append(each)
        function[header] = function[header]._replace(instructions=tuple(kept))
        function[latch] = Block(tuple(merged), (header,))
        for source in latches:
            targets = tuple(latch if target == header else target for target in function[source].targets)
            function[source] = function[source]._replace(targets=targets)
    return function


def _with_failures_returning(function: Routine) -> Routine:
    """Gives the block of a failed assert a successor. It never returns, but its lanes then do not count as diverged."""
    function, into = dict(function), sources(function)
    for label, block in list(function.items()):
        if not block.instructions or block.instructions[-1].op != "unreachable":
            continue
        others = (
            [target for target in function[into[label][0]].targets if target != label] if len(into[label]) == 1 else []
        )
        if others and function[others[0]].targets:
            function[label] = block._replace(targets=(others[0],))
            widened = (
                each._replace(operands=(*each.operands, Value(each.type, "undef")), detail=(*each.detail, label))
                if each.op == "phi"
                else each
                for each in function[others[0]].instructions
            )
            function[others[0]] = function[others[0]]._replace(instructions=tuple(widened))
    return function
