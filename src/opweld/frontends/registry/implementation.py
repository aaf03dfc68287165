"""From an entry to the definitions of the ordinary opweld ops that implement it. Nothing is registered here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opweld.errors import SignatureError
from opweld.frontends.registry import contract
from opweld.frontends.registry.adapter import Adapter, Refusal
from opweld.frontends.registry.entries import CONTRACT_KEYS, Declaration
from opweld.frontends.registry.operators import Recipe
from opweld.frontends.registry.results import ResultRules
from opweld.frontends.registry.schema import Schema
from opweld.kernels.program import Program
from opweld.pytorch import handles
from opweld.pytorch.forward.forwarded import Forwarded
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.npu.kernel import NpuKernel
from opweld.pytorch.registration import Definition
from opweld.pytorch.tensors import with_torch_dtypes
from opweld.signature.batch import with_batch
from opweld.signature.launch import Launch
from opweld.signature.model import DEVICE, Signature
from opweld.signature.parse import parse
from opweld.source.text import Source
from opweld.toolchain.request import Options


@dataclass(frozen=True)
class Implementation:
    core: Definition
    """Takes the entry's arguments in order, and returns its new results."""
    kernel: Definition | None = None
    """The op with the kernels, if `core` has to convert its arguments first. None if `core` has the kernels."""
    rules: ResultRules | None = None


@dataclass(frozen=True)
class Implementer:
    entry: Declaration
    path: Path
    recipe: Recipe | None

    def of_signature(self, text: str) -> Implementation:
        if self.entry.has("signature"):
            raise self.entry.fault("signature", "func: is a signature already")
        signature = self._parse(text, {})
        return Implementation(self._definition(signature, signature.name, signature.qualified_name))

    def of_schema(self, schema: Schema, home: str, is_alone: bool) -> Implementation:
        """The inner ops that the schema's op calls go in namespaces named after `home`.

        A schema needs no inner op if it is its name's only overload and a signature can express it.
        """
        entry, recipe = self.entry, self.recipe
        if "nondeterministic_seeded" in entry.texts("tags") and "Generator" not in (entry.text("signature") or ""):
            raise entry.fault(
                "tags", "a random op needs a Generator? in signature:, or torch.compile would merge its calls"
            )
        rules = ResultRules.of(schema, recipe.results if recipe and not recipe.writes_to else None, entry.is_structured)
        name = _flat_name(schema)
        signature = None
        if entry.has("source", "cpu", *CONTRACT_KEYS):
            is_public = is_alone and not entry.has("signature") and _fits_a_signature(schema)
            own = schema.qualified_name if is_public else f"{home}_kernel::{name}"
            signature = self._contract(schema, rules, own, is_public)
            rules = replace(rules, outs=()) if entry.has("signature") else rules
            if contract.is_same_call(schema, signature):
                scalars = [argument.name for argument in schema.arguments if argument.kind == "Scalar"]
                return Implementation(self._definition(signature, schema.name, schema.full_name, scalars), None, rules)

        if signature and signature.is_random:
            raise entry.fault("signature", "with a Generator?, signature: takes the schema's arguments as they are")
        kernel = None
        if signature and entry.has("source", "cpu"):
            kernel = Definition(signature, self._declared(signature, schema.name), None, None)
        results = [result.name for result in (signature.results if signature else rules.fresh)]
        in_order = [*(argument.name for argument in schema.arguments), *results]
        call = recipe.call(in_order, signature.dimensions if signature else ()) if recipe else None
        handle = handles.handle(kernel.signature.qualified_name) if kernel else None
        adapter = Adapter(schema, rules, signature, handle, call)
        forward = Forwarded(adapter.on_kernel if kernel else self._refusal(schema.full_name), adapter.fake)
        core = Definition(
            adapter.signature(f"{home}_entry", name), forward, None, None, adapter.on_npu if call else None
        )
        return Implementation(core, kernel, rules)

    def _contract(self, schema: Schema, rules: ResultRules, name: str, with_defaults: bool) -> Signature:
        if (written := self.entry.text("signature")) is None:
            text, types = contract.derive(schema, rules, with_defaults)
        elif (text := written.removeprefix(schema.name).lstrip()).startswith("("):
            types = {}
        else:
            raise self.entry.fault("signature", "signature: starts with its arguments, as in (T[N] x) -> T[N] out")
        signature = self._parse(name + text, types)
        contract.check(schema, rules, signature)
        return signature

    def _parse(self, text: str, types: Mapping[str, Any]) -> Signature:
        entry = self.entry
        signature = parse(text, {**types, **entry.types()}, entry.text("requires"), entry.map("defines"))
        if signature.found:
            raise SignatureError(f"only the data decides '{signature.found[0]}', so the op needs a Python host side")
        if self.recipe and not signature.has_only_tensors_and_numbers:
            raise SignatureError("for aclnn, a signature has no list, dtype, Generator or optional scalar")
        return with_batch(with_torch_dtypes(signature), ", ".join(entry.texts("batch")) or None)

    def _definition(self, signature: Signature, function: str, shown: str, scalars: Sequence[str] = ()) -> Definition:
        npu = None
        if self.recipe:
            names = [item.name for item in (*signature.arguments, *signature.results)]
            in_order = [name for name in names if name != DEVICE or not signature.takes_device]
            npu = NpuKernel(signature, self.recipe.call(in_order, signature.dimensions), scalars)
        if self.entry.has("source", "cpu"):
            return Definition(signature, self._declared(signature, function), None, None, npu)
        return Definition(signature, Forwarded(self._refusal(shown)), None, None, npu)

    def _declared(self, signature: Signature, function: str) -> Declared:
        entry = self.entry
        defines = entry.defines()
        folders = [_portable(folder) for folder in entry.texts("include_dirs")]
        try:
            options = Options.of(self.path.parent, defines, folders, entry.texts("flags"), entry.texts("cpu_flags"))
        except (TypeError, ValueError) as error:
            raise SignatureError(str(error)) from None
        program = Program(self._source("source"), self._source("cpu"), options)
        threads, shared = entry.text("threads"), entry.text("shared")
        launch = Launch.of(signature, threads, entry.sizes("grid"), entry.sizes("block"), shared)  # type: ignore[arg-type]
        declared = Declared(signature, program, entry.text("entry") or function, launch, entry.variants()[1])
        if entry.has("threads", "grid", "block", "shared") and not declared.builds.kernel:
            raise SignatureError("its entry is a host function, which takes no threads:, grid:, block: or shared:")
        return declared

    def _source(self, key: str) -> Source | None:
        if (written := self.entry.text(key)) is None:
            return None
        if "\n" in written or len(written) > 1000:
            raise self.entry.fault(key, f"{key}: is a file's path, not its text")
        path = self.path.parent / _portable(written)
        try:
            is_file = path.is_file()
        except OSError:
            is_file = False
        if not is_file:
            raise self.entry.fault(key, f"{key}: there is no file {path}")
        return Source.read(path)

    def _refusal(self, name: str) -> Refusal:
        return refusal(name, f"{self.path}:{self.entry.line}", on_npu=self.recipe is not None)


def refusal(name: str, place: str, on_npu: bool = False) -> Refusal:
    kernels = "source: (a CUDA file, which runs on the CPU too) or cpu: (a C++ file)"
    if on_npu:
        return Refusal(f"{name} runs only on NPU tensors. For other devices, add {kernels} to its entry at {place}")
    return Refusal(f"{name} has no implementation. To its entry at {place}, add npu: (an aclnn operator), {kernels}")


def _flat_name(schema: Schema) -> str:
    """The name joined with its overload. No overload starts with a digit, so `a__b` and `a.b` get different names."""
    name = ("op" if schema.name.startswith("__") else "") + schema.name.replace("__", "__0")
    return f"{name}__{schema.overload}" if schema.overload else name


def _fits_a_signature(schema: Schema) -> bool:
    """Whether a signature gives the same op: it has no overloads or keywords, and returns no argument."""
    defaults = [argument.has_default for argument in schema.arguments]
    return (
        contract.is_plain(schema)
        and not schema.overload
        and defaults == sorted(defaults)
        and not any(argument.keyword_only for argument in schema.arguments)
        and all(result.argument is None for result in schema.results)
    )


def _portable(path: str) -> str:
    return path.replace("\\", "/")
