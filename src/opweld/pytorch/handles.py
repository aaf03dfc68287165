"""The ops of this process. Each name has one `Op` object, which stays valid after redefinition and pickling."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import io
import pickle
import threading
from typing import TYPE_CHECKING, Any

from opweld.errors import Error, SignatureError
from opweld.kernels.build import Build
from opweld.pytorch import private
from opweld.pytorch.forward.interface import PlanOwner
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.registration import DefinedSchema, Definition, Kernels
from opweld.tuner import settings

if TYPE_CHECKING:
    from opweld.pytorch.tuning.ops import Candidates
    from opweld.tuner.report import TuningReport

_lock = threading.RLock()
_handles: dict[str, Op] = {}


class Op:
    """What `ow.op` returns. Call it with its signature's arguments."""

    __module__ = "opweld"
    name: str
    """With its namespace: `demo::scale`."""
    # Each op has a class of its own, which holds these and the generated `__call__`.
    _definition: Definition
    _schema: DefinedSchema
    _kernels: Kernels | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise Error(f"{self.name} is not defined in this process: importing its module did not define it")

    @property
    def signature(self) -> str:
        return self._definition.signature.text

    @property
    def torch_op(self) -> Any:
        """The same op under `torch.ops`, where a ragged argument is two tensors: values and offsets."""
        return self._schema.op

    def compile(self, /, arch: str = "cpu", **chosen: object) -> list[Build]:
        """Builds into the cache without running, for `cpu` or a GPU architecture such as `sm_90`.

        Keywords fix type variables and template values. The others take every value in `types`, `variants` and
        `tune`. Each build has `registers`, `spill_bytes`, `shared_bytes` and `ptx`.
        """
        forward = self._definition.forward
        if not isinstance(forward, Declared):
            raise TypeError(f"{self.name} has a Python host side; compile the kernels of its ow.Module instead")
        return forward.builds.compile(arch, chosen)

    def tune(self, /, *args: Any, **kwargs: Any) -> TuningReport:
        """Tunes now for calls like `op(*args, **kwargs)`, and prints the report, which it returns. The arguments and
        the random streams are left as they were.

        `trials=` and `seconds=` set the budget, unless the op has arguments with those names.
        """
        from opweld.pytorch.tuning import ops

        candidates = self._candidates()
        own = self._definition.signature.own_names
        budget = settings.budget(**{key: kwargs.pop(key) for key in {"trials", "seconds"} - own if key in kwargs})
        return candidates.tuner.tune(ops.case_of(candidates, args, kwargs), budget)

    def pinned(self, /, **values: int) -> contextlib.AbstractContextManager[None]:
        """A context in which the op uses these tuned values, and the defaults for the rest, on every thread."""
        return self._candidates().tuner.pinned(values)

    def _candidates(self) -> Candidates:
        forward = self._definition.forward
        if not (self._definition.signature.tune and isinstance(forward, PlanOwner)):
            raise Error(f"{self.name} has nothing to tune: define it with tune=, such as tune={{'BLOCK': (128, 256)}}")
        return forward.candidates

    def __repr__(self) -> str:
        return f"<opweld op {self.signature if self._kernels else self.name}>"

    def __copy__(self) -> Op:
        return self

    def __deepcopy__(self, memo: object) -> Op:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the module's name if importing it defines the op. Otherwise, as in a notebook, the definition."""
        return Op._named, (self.name,), self._definition.module or _dump(self)

    @staticmethod
    def _named(name: str) -> Op:
        """Saved models call this, as `opweld.Op._named`."""
        return handle(name)

    def __setstate__(self, state: str | list[bytes]) -> None:
        """An op that this process already has stays as it is."""
        if self._kernels:
            return
        if isinstance(state, str):
            importlib.import_module(state)
            return
        for definition in map(pickle.loads, state):
            if not is_defined(definition.signature.qualified_name):
                define(definition)


Op._named.__module__ = "opweld"


def define(definition: Definition) -> Op:
    """Defines or redefines an op. If that fails, the earlier definition is left as it was."""
    signature = definition.signature
    name = signature.qualified_name
    with _lock:
        earlier = _handles[name] if is_defined(name) else None
        if earlier is None and (private.is_defined(name) or not private.is_free(*name.split("::"))):
            raise SignatureError(f"torch already uses the name {name}; choose another name or namespace")
        if earlier and isinstance(definition.forward, Declared) and isinstance(earlier._definition.forward, Declared):
            definition.forward.build_like(earlier._definition.forward)
        private.check_schema(name + signature.schema())

        op = handle(name)
        own: Any = type(op)
        if earlier is None:
            own._schema = DefinedSchema(definition)
        else:
            own._kernels.remove()
            own._schema = own._schema.updated_for(definition)
            private.forget_compiled_code()
        own._definition = definition
        own._kernels = Kernels(definition, own._schema, _signatures)
        own.__call__ = own._kernels.call
        written = getattr(getattr(definition.forward, "function", None), "__doc__", None)
        # On the instance, so that help() shows this and not the class.
        op.__doc__ = own.__call__.__doc__ = f"{signature.text}\n\n{inspect.cleandoc(written or '')}".strip()
        return op


def undefine(name: str) -> None:
    """Frees the name in torch. The caller must redirect any `torch.ops` objects that still refer to it."""
    with _lock:
        if is_defined(name):
            own: Any = type(_handles[name])
            own._kernels.remove()
            own._schema.remove()
            own._kernels = None
            del own.__call__


def is_defined(name: str) -> bool:
    return name in _handles and _handles[name]._kernels is not None


def handle(name: str) -> Op:
    """The op of this name, which may be defined later."""
    with _lock:
        if name not in _handles:
            short = name.split("::")[1]
            _handles[name] = type(short, (Op,), {"name": name, "__name__": short, "__module__": "opweld"})()
        return _handles[name]


def defined() -> dict[str, Op]:
    return {name: op for name, op in list(_handles.items()) if op._kernels}


def _signatures() -> list[str]:
    definitions = (op._definition for op in defined().values())
    return [f"{d.signature.text} {d.signature.types} {d.signature.batch} {d.tags}" for d in definitions]


def _dump(root: Op) -> list[bytes]:
    """The definitions of `root` and of the ops that its functions mention."""
    import cloudpickle

    found = [root]

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, Op) or value._definition.module:
                return super().reducer_override(value)
            if value not in found:
                found.append(value)
            return Op._named, (value.name,)

    parts = []
    for op in found:  # grows as it goes
        stream = io.BytesIO()
        Pickler(stream).dump(op._definition)
        parts.append(stream.getvalue())
    return parts
