"""Parses one optimised function of LLVM's text into a `Routine`."""

from __future__ import annotations

import re
from typing import Any

from opweld.warps.graph import reached, sources
from opweld.warps.ir import BINARY, CASTS, Access, Builder, Call, Declined, Instruction, Routine, Value
from opweld.warps.reading.module import NAME
from opweld.warps.reading.tokens import Tokens

_FAST = frozenset(("contract", "fast", "reassoc", "nnan", "ninf", "nsz", "arcp", "afn"))
_FLAGS = _FAST | {"nsw", "nuw", "nusw", "exact", "disjoint", "nneg", "samesign", "inbounds"}
_ORDERINGS = frozenset(("unordered", "monotonic", "acquire", "release", "acq_rel", "seq_cst"))
_QUALIFIERS = frozenset(("atomic", "weak", "volatile"))
_LISTS = BINARY | {"frem", "fneg", "freeze", "select", "extractelement", "insertelement", "shufflevector"}
_ATTRIBUTE = re.compile(r"(?!(?:true|false|null|undef|poison|zeroinitializer|splat|getelementptr)$)[a-z_]+")
_CLOSERS = {"<": ">", "{": "}", "[": "]"}


def parse(text: str) -> Routine:
    """The function's one parameter becomes `closure`. Landing pads are dropped, so an exception runs no destructor."""
    head, _, body = text.partition("\n")
    if "@__cxa_begin_catch" in body:
        raise Declined("it catches exceptions")
    parameter = re.findall(rf"%{NAME}", head)[-1]
    if body.startswith(" "):  # an entry with no label has the first free number
        body = f"{int(parameter == '%0')}:\n{body}"
    parts = re.split(rf"^({NAME}):.*\n", body.removesuffix("}"), flags=re.MULTILINE)
    texts = dict(zip(parts[1::2], parts[2::2], strict=True))
    parser = _LlvmParser(parameter)
    for label, lines in texts.items():
        if " landingpad " not in lines and not re.search(r"^  resume ", lines, re.MULTILINE):
            parser.block(label, lines)
    return parser.finish()


class _LlvmParser:
    def __init__(self, parameter: str) -> None:
        self._out = Builder("p")
        self._names: dict[str, str] = {}
        self._origins: dict[str, str] = {}  # a switch becomes several blocks
        self._constants = [Instruction(self._name(parameter), "closure", "ptr")]

    def block(self, label: str, text: str) -> None:
        self._out.label = origin = self._name(f"%{label}")[1:]
        count = len(self._out.function)
        for line in re.split(r"\n(?=  [^ \]])", text):
            tokens = Tokens(line)
            name = self._name(tokens.take()) if tokens.peek()[:1] == "%" else ""
            tokens.accept("=")
            tokens.take_all(frozenset(("tail", "notail", "musttail")))
            self._statement(name, tokens.take(), tokens)
        self._origins.update(dict.fromkeys(list(self._out.function)[count:], origin))

    def finish(self) -> Routine:
        function = self._out.function
        entry = next(iter(function))
        live = reached([entry], lambda label: function[label].targets)
        function = {label: block for label, block in function.items() if label in live}
        for label, into in sources(function).items():
            kept = [*self._constants] if label == entry else []
            for each in function[label].instructions:
                if each.op == "phi":
                    incoming = dict(zip(each.detail, each.operands, strict=True))
                    each = each._replace(operands=tuple(incoming[self._origins[s]] for s in into), detail=tuple(into))
                kept.append(each)
            function[label] = function[label]._replace(instructions=tuple(kept))
        return function

    def _name(self, name: str) -> str:
        return self._names.setdefault(name, f"%v{len(self._names)}")

    def _label(self, tokens: Tokens) -> str:
        tokens.accept(",")
        tokens.accept("label")
        return self._name(tokens.take())[1:]

    def _statement(self, name: str, op: str, tokens: Tokens) -> None:
        out = self._out
        if op == "br":
            condition = None if tokens.peek() == "label" else self._typed(tokens)
            targets = tuple(dict.fromkeys(self._label(tokens) for _ in range(2 if condition else 1)))
            out.end(targets, condition if len(targets) == 2 else None)
        elif op == "switch":
            self._switch(tokens)
        elif op in ("ret", "unreachable"):
            if op == "unreachable":
                out.add(op, "void")
            out.end(())
        else:
            out.keep(self._instruction(name, op, tokens))
            if op == "invoke":
                out.end((self._name(tokens.after("label"))[1:],))

    def _switch(self, tokens: Tokens) -> None:
        out, value, default = self._out, self._typed(tokens), self._label(tokens)
        cases: dict[str, list[Value]] = {}
        tokens.expect("[")
        while not tokens.accept("]"):
            case = self._typed(tokens)
            cases.setdefault(self._label(tokens), []).append(case)
        cases.pop(default, None)
        for target, numbers in cases.items():
            found, *others = (out.add("icmp", "i1", value, number, detail="eq") for number in numbers)
            for other in others:
                found = out.add("or", "i1", found, other)
            rest = out.fresh()
            out.end((target, rest), found, then=rest)
        out.end((default,))

    def _instruction(self, name: str, op: str, tokens: Tokens) -> Instruction:
        flags = tokens.take_all(_FLAGS)
        detail: Any = None
        if op in ("call", "invoke"):
            return self._call(name, flags, tokens)
        if op in ("load", "store", "atomicrmw", "cmpxchg", "fence"):
            return self._access(name, op, tokens)
        is_constant = op != "phi" and tokens.accept("(")
        if op in CASTS or op == "ptrtoaddr":
            operands = [self._typed(tokens)]
            tokens.expect("to")
            op, type = op.replace("toaddr", "toint"), tokens.group()
        elif op in ("icmp", "fcmp"):
            detail, operands = tokens.take(), self._list(tokens, same_type=True)
            type = re.sub(r"\w+( >)?$", r"i1\1", operands[0].type)
        elif op in _LISTS:
            operands = self._list(tokens, same_type=op in BINARY | {"frem"} and not is_constant)
            type = operands[-1 if op == "select" else 0].type
        elif op in ("extractvalue", "insertvalue"):
            operands, detail = self._list(tokens), []
            while tokens.peek().isdigit():
                detail.append(int(tokens.take()))
                tokens.accept(",")
            type = operands[0].type
        elif op in ("getelementptr", "alloca"):
            detail = tokens.group(), int(tokens.after("align") or 1) if op == "alloca" else 1
            tokens.accept(",")
            type, operands = "ptr", self._list(tokens)
        elif op == "phi":
            type, operands, detail = tokens.group(), [], []
            while tokens.accept("["):
                operands.append(self._value(type, tokens))
                detail.append(self._label(tokens))
                tokens.expect("]")
                tokens.accept(",")
        else:
            raise Declined(f"the engine has no vector form of LLVM's `{op}`")
        if is_constant:
            tokens.expect(")")
        return Instruction(name, op, type, tuple(operands), detail, flags)

    def _access(self, name: str, op: str, tokens: Tokens) -> Instruction:
        qualifiers = tokens.take_all(_QUALIFIERS)
        change = tokens.take() if op == "atomicrmw" else ""
        type = tokens.group() if op == "load" else "void"
        tokens.accept(",")
        operands = self._list(tokens)
        scope = f"syncscope{tokens.group()} " if tokens.accept("syncscope") else ""
        ordering = scope + " ".join(tokens.take_all(_ORDERINGS))
        access = Access(int(tokens.after("align") or 1), "volatile" in qualifiers, ordering, change)
        if op == "store":
            operands.reverse()
        elif op in ("atomicrmw", "cmpxchg"):
            type = operands[1].type if op == "atomicrmw" else f"{{ {operands[1].type} , i1 }}"
        return Instruction(name, op, type, tuple(operands), access)

    def _call(self, name: str, flags: tuple[str, ...], tokens: Tokens) -> Instruction:
        head = []
        while not tokens.is_at_type():
            head.append(tokens.group())
        result = tokens.group()
        head += [result, *([tokens.group()] if tokens.peek() == "(" else [])]
        assembly = []
        if tokens.peek() == "asm":
            while tokens.peek() != "(":
                assembly.append(tokens.take())
        operands, parameters = [Value("ptr", "null") if assembly else self._value("ptr", tokens)], []
        tokens.expect("(")
        while not tokens.accept(")"):
            type, attributes = tokens.group(), []
            while _ATTRIBUTE.fullmatch(tokens.peek()) and tokens.peek() not in CASTS | BINARY:
                attributes.append(tokens.take())
                if attributes[-1] == "align" or tokens.peek() == "(":
                    attributes.append(tokens.group())
            parameters.append((type, " ".join(attributes)))
            operands.append(self._value(type, tokens))
            tokens.accept(",")
        call = Call(" ".join(head), tuple(parameters), result, " ".join(assembly))
        return Instruction(name, "call", result, tuple(operands), call, flags)

    def _list(self, tokens: Tokens, same_type: bool = False) -> list[Value]:
        values: list[Value] = []
        while (same_type and len(values) == 1) or tokens.is_at_type():
            values.append(self._value(values[0].type, tokens) if same_type and values else self._typed(tokens))
            if not tokens.accept(","):
                break
        return values

    def _typed(self, tokens: Tokens) -> Value:
        return self._value(tokens.group(), tokens)

    def _value(self, type: str, tokens: Tokens) -> Value:
        """An aggregate constant or a constant expression becomes an instruction at the function's start."""
        word = tokens.take()
        if word[0] == "%":
            return Value(type, self._name(word))
        if word in _CLOSERS:
            is_packed = word == "<" and tokens.accept("{")
            constant = Instruction("", "compose", type, tuple(self._list(tokens)))
            if is_packed:
                tokens.expect("}")
            tokens.expect(_CLOSERS[word])
        elif word == "splat":
            tokens.expect("(")
            constant = Instruction("", "compose", type, (self._typed(tokens),) * int(type.split()[1]))
            tokens.expect(")")
        elif word == "getelementptr" or word in CASTS or word in BINARY:
            constant = self._instruction("", word, tokens)
        else:
            return Value(type, word)
        self._constants.append(constant._replace(name=f"%{self._out.fresh()}"))
        return Value(type, self._constants[-1].name)
