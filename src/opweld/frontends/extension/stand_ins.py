"""The files that stand in for torch's headers while one source is compiled.

Each holds the light headers for what the real one reaches, less those that the source has no use for.
"""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from opweld.frontends.extension import dispatch_macros, gaps, schemas, shipped
from opweld.frontends.extension.sources import Extension, is_cuda
from opweld.frontends.extension.targets import LIGHT, REMOVED
from opweld.toolchain import host, implied_headers, nvcc
from opweld.toolchain.flags import OLDEST_STANDARD

MADE_FROM = (*(Path(str(each.__file__)) for each in (dispatch_macros, schemas, shipped)), Path(__file__), schemas.FILE)
_UNKNOWN_NAME = (
    r"['\"]std['\"]|std::|not (?:been )?declared|undeclared|is undefined|not name a|(?:incomplete|unknown) type"
)

Steps = host.Steps | nvcc.NvccSteps
_Result = TypeVar("_Result")
_THC = "THC/THC.h"
_STANDARD = "opweld/light/standard.h"


class _Part(NamedTuple):
    real: str
    """It comes with each header that reaches this one."""
    sign: str
    """It is left out unless a word of the source starts like this."""
    light: str = ""
    """With none, the real header serves: it is inline code that needs no more than the light headers have."""


_CONTAINERS = r"(c10|at|torch)::(List|Dict)$|IValue$|SmallVector|DimVector|(make_)?intrusive"
_EXTRAS = (
    r"C10_THROW_ERROR|RECORD_FUNCTION|AT_PRIVATE_CASE|promoteTypes|get_default_dtype|InferenceMode|detail::scalar_type"
    r"|GRAIN_SIZE|set_num_threads|parallel_reduce|torch::(cuda|utils)$|divup$|infer_size$|expand_outplace"
    r"|canCast|c10::convert|Reduction::|autocast::|native::\w+_like|empty_cuda|borrow_from"
    r"|init_num_threads|autograd::grad$|check_device$"
)
_LOGGING = r"[DV]?LOG(_IF)?$|(TORCH_)?D?CHECK(_(EQ|NE|LT|LE|GT|GE|NOTNULL))?$|FLAGS_caffe2"
_IN_MODULE_H = "arg|module_?|literals|call_guard|gil_scoped_release|none|overload_cast"
_PARTS = (
    _Part("c10/util/complex.h", r"complex$|k?Complex[FDH]|AT_\w*COMPLEX", "complex.h"),
    _Part("c10/util/Float8_e4m3fn.h", r"k?Float8_|AT_FLOAT8", "float8.h"),
    _Part("c10/util/Logging.h", _LOGGING, "logging.h"),
    _Part("ATen/TensorUtils.h", r"TensorArg|CheckedFrom|check(DeviceType|Backend|Layout|_dim_size)", "arguments.h"),
    _Part("ATen/Context.h", r"globalContext|manual_seed|hasCUDA", "context.h"),
    _Part("ATen/core/Tensor.h", r"from_blob$|(torch|at)::tensor$", "blob.h"),
    _Part("ATen/core/Tensor.h", r"TH\w+Blas_", "blas.h"),
    _Part("ATen/core/Generator.h", r"\w*Generator(Impl)?$|PhiloxCudaState|philox$", "philox.h"),
    _Part("ATen/cuda/PhiloxCudaState.h", r"PhiloxCudaState|philox$", "philox.h"),
    _Part("c10/core/Allocator.h", r"(CUDA|CUDACaching|getCUDADevice)Allocator|DataPtr", "allocator.h"),
    _Part("ATen/cuda/detail/IndexUtils.cuh", r"getTensorInfo|canUse32Bit|maybeOverlapping", "tensor_info.h"),
    _Part("ATen/native/CanUse32BitIndexMath.h", r"canUse32Bit", "tensor_info.h"),
    _Part("ATen/native/cuda/KernelUtils.cuh", r"fast(Specialized)?AtomicAdd", "atomics.h"),
    _Part("torch/nn/functional.h", r"\w+FuncOptions|nn::functional$", "functional.h"),
    _Part("ATen/Dispatch_v2.h", r"AT_DISPATCH_V2", "dispatch_v2.h"),
    _Part("torch/headeronly/core/Dispatch.h", r"THO_DISPATCH", "dispatch_v2.h"),
    _Part("c10/macros/Macros.h", _CONTAINERS, "containers.h"),
    _Part("torch/library.h", r"TORCH_LIBRARY|RegisterOperators|torch::Library$|DispatchKey$", "library.h"),
    _Part("torch/custom_class.h", r"torch::class_$|CustomClassHolder", "custom_class.h"),
    _Part("c10/core/DispatchKey.h", r"Dispatcher$|Auto(Dispatch|NonVar)|ExcludeDispatch|cached_cast", "dispatcher.h"),
    _Part(
        "torch/csrc/autograd/custom_function.h", r"AutogradContext|(variable|tensor)_list|any_variable", "autograd.h"
    ),
    _Part("torch/csrc/inductor/aoti_torch/c/shim.h", r"STABLE_TORCH|torch::stable$|aoti_torch", "stable.h"),
    _Part("pybind11/pybind11.h", rf"(py|pybind11)::(?!({_IN_MODULE_H})$)|namespace_py", "builtins.h"),
    _Part("pybind11/pybind11.h", r"class_$|enum_$|Bindable$", "classes.h"),
    _Part("pybind11/pybind11.h", r"array_t$|(py|pybind11)::(array|buffer)", "numpy.h"),
    _Part("pybind11/pybind11.h", r"PyInit_|PyModuleDef", "python.h"),
    _Part(
        "c10/cuda/CUDAStream.h",
        r"getStreamFrom|(getDefault|setCurrent)CUDAStream|CUDA(StreamGuard|Event)$",
        "streams.h",
    ),
    _Part("ATen/cuda/Exceptions.h", r"getCurrentCUDABlasHandle|TORCH_CUDABLAS|THCublas|cublas[A-Z]", "cublas.h"),
    _Part("c10/macros/Macros.h", _EXTRAS, "extras.h"),
    _Part("c10/util/TypeSafeSignMath.h", r"is_negative"),
    _Part("torch/headeronly/util/TypeSafeSignMath.h", r"is_negative"),
    _Part("c10/util/irange.h", r"irange"),
    _Part("c10/util/accumulate.h", r"(multiply|sum)_integers|numelements_"),
    _Part("c10/util/MathConstants.h", r"c10::(pi|e|frac_\w+|ln_\d+|sqrt_\d)$"),
    _Part("c10/cuda/CUDAMathCompat.h", r"cuda::compat$"),
    _Part("ATen/NumericUtils.h", r"_isnan|_isinf"),
    _Part("ATen/core/PhiloxRNGEngine.h", r"philox_engine$|Philox4_32$"),
    _Part("ATen/cuda/DeviceUtils.cuh", r"WARP_(SHFL|BALLOT|SYNC)|ACTIVE_MASK|doLdg"),
    _Part("ATen/cuda/NumericLimits.cuh", r"at::numeric_limits|(lower|upper)_bound$"),
    _Part("ATen/cuda/detail/KernelUtils.h", r"CUDA_KERNEL_LOOP|GET_BLOCKS|CUDA_NUM_THREADS"),
    _Part("ATen/cuda/detail/TensorInfo.cuh", r"TensorInfo|IndexToOffset"),
    _Part("ATen/cuda/detail/IntegerDivider.cuh", r"IntDivider"),
    _Part("ATen/CollapseDims.h", r"collapse_dims"),
)
_STANDARD_NAMES = {
    "algorithm": r"(stable_|partial_)?sort|(min|max|minmax)_element|nth_element|(find|count|copy|remove)(_if)?"
    r"|transform|for_each|(all|any|none)_of|clamp|reverse|unique|upper_bound|binary_search|initializer_list|shuffle",
    "numeric": r"accumulate|iota|partial_sum|inner_product|(in|ex)clusive_scan|gcd|lcm",
    "sstream": r"[io]?stringstream",
    "iostream": r"cout|cerr|clog",
    "memory": r"(unique|shared|weak)_ptr|make_(unique|shared)",
    "functional": r"function|multiplies|bind",
    **{name: name for name in ("array", "map", "set", "unordered_map", "unordered_set", "queue", "mutex", "variant")},
}
"""Standard headers that torch's bring, by the names that sources most often lean on. This only saves a second try."""
_HALF_NAMES = {"cuda_fp16.h": r"__half\w*|__\w+2half\w*|half2", "cuda_bf16.h": r"(__)?nv_bfloat162?"}
# These give little in torch too, and so save the time that reading at::Tensor takes.
_SMALL = {"c10/util/Half.h": "half.h", "c10/util/BFloat16.h": "half.h", "ATen/cuda/Atomic.cuh": "atomics.h"}
_MOVED = {"ATen/CUDAGeneratorImpl.h": "ATen/cuda/CUDAGeneratorImpl.h", "Python.h": "pybind11/pybind11.h"}
_HELPERS = r"ATen/native/.*|ATen/cuda/.*\.cuh|ATen/\w+Utils\.h|c10/util/.*"
"""Mostly inline code, so a source that misses a name which one of them declares is tried with the real header."""
_COMMENT_OR_STRING = r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"' + r"|'(?:\\.|[^'\\\n])'"
_MISSED = (
    r"""(?:named|identifier|member) ['"](\w+)"""
    r"""|['":](\w+)['"] (?:is not a member|was not|has not|in namespace|does not name)"""
)
_CALL = r"\b((?:(?:fft|special|linalg)::)?\w+)\s*\("


class StandIns:
    def __init__(self, extension: Extension, source: Path, folder: Path) -> None:
        self._folder = folder.absolute()
        self._is_cuda = is_cuda(source)
        self._headers: set[str] = set()
        self._is_wide = False
        """Whether the source gets the standard library too, and at::Tensor with even the small headers."""
        self._words: set[str] = set()
        self._calls: set[str] = set()
        self._signalled: set[_Part] = set()
        self._scanned: set[_Part] = set()
        self._borrowed: list[_Part] = []
        self._implied: list[str] = []
        alone = replace(extension, sources=(source,), include_dirs=(*extension.include_dirs, REMOVED))
        self._own_texts = [each.text for each in alone.texts.values()]
        for text in self._own_texts:
            self._scan(text)

    def compile(self, steps: Steps, attempt: Callable[[list[str], Steps], _Result]) -> _Result:
        """`attempt` is given the headers to include first. It is tried again while its errors ask for more."""
        steps = _changed(steps, include_dirs=(*steps.include_dirs, self._folder))
        try:
            return self._compile(steps, attempt)
        except host.Rejected as error:
            # Most sources were written for C++17, and may define their own `lerp`, or name a variable `concept`.
            if steps.standard > OLDEST_STANDARD and not any(re.match("--?std", flag) for flag in steps.flags):
                with contextlib.suppress(host.Rejected):
                    return self._compile(_changed(steps, standard=OLDEST_STANDARD), attempt)
            raise error

    def _compile(self, steps: Steps, attempt: Callable[[list[str], Steps], _Result]) -> _Result:
        own_fault: host.Rejected | None = None
        while True:
            try:
                for name, text in self._files().items():
                    (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._folder / name).write_text(text + "\n", encoding="utf-8", errors="surrogateescape")
                wide = [_STANDARD] if self._is_wide else []
                return attempt([*wide, *self._standard_headers(), *self._implied], steps)
            except host.Rejected as error:
                own_fault = own_fault if self._borrowed else error
                if self._imply(error.log) or self._learn(error.log) or self._borrow(error.log):
                    continue
                if self._is_wide or not re.search(_UNKNOWN_NAME, error.log) or "std::lerp" in error.log:
                    raise own_fault if own_fault and gaps.begins_in_torch(error.log) else error from None
                self._is_wide = True
            finally:
                shutil.rmtree(self._folder, ignore_errors=True)

    def inputs(self, read: Iterable[Path]) -> list[Path]:
        """The files that a compiler read, with what the stand-ins were made from in their place."""
        return [*(path for path in read if not path.is_relative_to(self._folder)), *MADE_FROM]

    def _standard_headers(self) -> list[str]:
        signs = {header: f"std::(?:{names})" for header, names in _STANDARD_NAMES.items()}
        signs |= _HALF_NAMES if self._is_cuda else {}
        signs = signs if self._headers else {}
        signs["texture_types.h"] = rf"(?:{implied_headers.TEXTURES})\w*"
        words = "".join(f"\n{word}" for word in self._words)
        return [header for header, sign in signs.items() if re.search(f"\n(?:{sign})$", words, re.MULTILINE)]

    def _imply(self, log: str) -> bool:
        before = self._implied
        self._implied = before or [name for name, sign in implied_headers.DROPPED_CUB.items() if re.search(sign, log)]
        return self._implied != before

    def _learn(self, log: str) -> bool:
        """Adds what a compiler missed, as macros can hide a name or a header. Returns whether anything was new."""
        before = self._files()
        errors = _errors(log)
        self._headers |= set(filter(_real, re.findall(shipped.HEADER, errors)))
        self._scan(" ".join(f"{name}()" for name in _missed(log)))
        self._scan(" ".join(re.findall("Bindable", errors)))
        # A header that only the compiler could find.
        for file in map(Path, re.findall(r"^(.+?)(?::\d+:\d+|\(\d+\)): error", log, re.MULTILINE)[:1]):
            if file.is_file() and not any(map(file.is_relative_to, (LIGHT, *shipped.FOLDERS))):
                self._scan(file.read_text(errors="replace"))
        return self._files() != before

    def _borrow(self, log: str) -> bool:
        """Takes the real helper headers that declare what the compiler missed. Returns whether there were any."""
        missed = set(_missed(log)) - gaps.light_words()
        taken = {part.real for part in (*self._borrowed, *_PARTS)}
        reached = set[str]().union(*map(self._reach, self._headers)) - taken
        count = len(self._borrowed)
        # Those that the source names come first.
        for header in sorted(reached, key=lambda header: (header not in self._headers, header)):
            if re.fullmatch(_HELPERS, header) and (found := missed & gaps.declared(shipped.text(header))):
                missed -= found
                self._borrowed.insert(0, _Part(header, ""))
        self._signalled.update(self._borrowed)
        return len(self._borrowed) > count

    def is_gap(self, log: str) -> bool:
        """Whether the real headers might have served."""
        return gaps.is_gap(log, map(_real, self._headers), self._words, self._own_texts)

    def _files(self) -> dict[str, str]:
        if any(name.startswith("TH") for name in self._headers):
            self._scan((REMOVED / _THC).read_text())
        while fresh := {part for name in self._headers for part in self._parts(name)} - self._scanned:
            self._scanned |= fresh
            for part in fresh:
                self._scan(_file(part).read_text(errors="replace"))
        code = schemas.code(self._calls)
        generated = {"opweld/aten/methods.h": code.methods, "opweld/aten/functions.h": code.functions}
        generated["opweld/aten/dispatch.h"] = dispatch_macros.definitions(self._words)
        # Sizes are never symbolic here.
        plain = (f"\n#define {word} {word[:-7]}" for word in sorted(self._words) if re.fullmatch(r"\w+_symint", word))
        generated["opweld/aten/dispatch.h"] += "".join(each for each in plain if each.split()[2] in schemas.names())
        files = {name: f'#line 1 "<ATen>"\n{text}' for name, text in generated.items()}
        return files | {name: "".join(map(_included_once, self._held(name))) for name in self._headers}

    def _scan(self, text: str) -> None:
        self._headers |= set(filter(_real, re.findall(rf'[<"]({shipped.HEADER})[>"]', text)))
        code = re.sub(_COMMENT_OR_STRING, " ", text, flags=re.DOTALL)
        fresh = {*re.findall(r"\w+", code), *re.findall(r"\b(?=(\w+::\w+))", code)} - self._words
        fresh |= {f"namespace_{name}" for name in re.findall(r"using\s+namespace\s+(\w+)\s*;", code)} - self._words
        listed = "".join(f"\n{word}" for word in fresh)
        self._words |= fresh
        self._signalled |= {part for part in _PARTS if re.search(f"\n(?:{part.sign})", listed, re.MULTILINE)}
        self._calls |= {call.removesuffix("_symint") for call in re.findall(_CALL, code)}

    def _reach(self, name: str) -> frozenset[str]:
        reach = shipped.reach(_real(name))
        if name == "ATen/cuda/CUDAContext.h" and "THC/THCDeviceUtils.cuh" in self._headers:
            return reach | {"ATen/cuda/DeviceUtils.cuh"}
        return reach

    def _parts(self, name: str) -> list[_Part]:
        if name in _SMALL and not self._is_wide:
            return []
        reach = self._reach(name)
        return [
            part
            for part in (*_PARTS, *self._borrowed)
            if part.real in reach and ((part.real == name and not part.light) or part in self._signalled)
        ]

    def _held(self, name: str) -> list[Path | str]:
        if name in _SMALL and not self._is_wide:
            return [f"opweld/light/{_SMALL[name]}"]
        reach, light = self._reach(name), ["aten.h"]
        light += ["module.h"] if name.startswith("pybind11/") or "pybind11/pybind11.h" in reach else []
        light += ["cuda.h"] if re.search("cuda|cudnn|ceil_div", _real(name), re.IGNORECASE) else []
        light += ["atomics.h"] if "ATen/cuda/Atomic.cuh" in reach else []
        files: list[Path | str] = [f"opweld/light/{each}" for each in light]
        return [*files, *map(_file, self._parts(name)), *([_THC] if name.startswith("TH") else [])]


def _changed(steps: Steps, **changes: Any) -> Steps:
    return steps._replace(**changes) if isinstance(steps, host.Steps) else replace(steps, **changes)


def _errors(log: str) -> str:
    return "\n".join(re.findall(r"error[^:\n]*: (.*)", log))


def _missed(log: str) -> list[str]:
    return ["".join(name) for name in re.findall(_MISSED, _errors(log))]


def _real(name: str) -> str:
    """The header that torch ships for this name today, or "" if the name was never torch's."""
    if re.match("THC?/", name):
        return "ATen/ATen.h"
    return name if shipped.find(name) else _MOVED.get(name, "")


def _included_once(file: Path | str) -> str:
    """Not all of torch's headers have a guard."""
    guard = "OW_HAS_" + re.sub(r"\W", "_", "_".join(Path(file).parts[-3:]))
    line = f'#include "{file}"\n'
    if Path(file).is_relative_to(shipped.FOLDERS[0]):  # it may declare the class TensorBase, which is an alias here
        line = f'#pragma push_macro("TensorBase")\n#define TensorBase Tensor\n{line}#pragma pop_macro("TensorBase")\n'
    return f"#ifndef {guard}\n#define {guard}\n{line}#endif\n"


def _file(part: _Part) -> Path:
    return LIGHT / "opweld/light" / part.light if part.light else shipped.FOLDERS[0] / part.real
