"""The table of optional light headers: which of torch's headers provides each, and which names call for it."""

from __future__ import annotations

import functools
from pathlib import PurePath
from typing import NamedTuple

from opweld.frontends.extension import torch_headers


class Part(NamedTuple):
    real: str
    """The header of torch's that declares it. Every header that includes this one provides it too."""
    pattern: str
    """It is included only if a word of the source starts with a match of this regular expression."""
    light: str = ""
    """The light header. If empty, torch's header is used: it is inline code that works with the light headers."""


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
    Part("c10/util/complex.h", r"complex$|k?Complex[FDH]|AT_\w*COMPLEX", "complex.h"),
    Part("c10/util/Float8_e4m3fn.h", r"k?Float8_|AT_FLOAT8", "float8.h"),
    Part("c10/util/Logging.h", _LOGGING, "logging.h"),
    Part("ATen/TensorUtils.h", r"TensorArg|CheckedFrom|check(DeviceType|Backend|Layout|_dim_size)", "arguments.h"),
    Part("ATen/Context.h", r"globalContext|manual_seed|hasCUDA", "context.h"),
    Part("ATen/core/Tensor.h", r"from_blob$|(torch|at)::tensor$", "blob.h"),
    Part("ATen/core/Tensor.h", r"TH\w+Blas_", "blas.h"),
    Part("ATen/core/Generator.h", r"\w*Generator(Impl)?$|PhiloxCudaState|philox$", "philox.h"),
    Part("ATen/cuda/PhiloxCudaState.h", r"PhiloxCudaState|philox$", "philox.h"),
    Part("c10/core/Allocator.h", r"(CUDA|CUDACaching|getCUDADevice)Allocator|DataPtr", "allocator.h"),
    Part("ATen/cuda/detail/IndexUtils.cuh", r"getTensorInfo|canUse32Bit|maybeOverlapping", "tensor_info.h"),
    Part("ATen/native/CanUse32BitIndexMath.h", r"canUse32Bit", "tensor_info.h"),
    Part("ATen/native/cuda/KernelUtils.cuh", r"fast(Specialized)?AtomicAdd", "atomics.h"),
    Part("torch/nn/functional.h", r"\w+FuncOptions|nn::functional$", "functional.h"),
    Part("ATen/Dispatch_v2.h", r"AT_DISPATCH_V2", "dispatch_v2.h"),
    Part("torch/headeronly/core/Dispatch.h", r"THO_DISPATCH", "dispatch_v2.h"),
    Part("c10/macros/Macros.h", _CONTAINERS, "containers.h"),
    Part("torch/library.h", r"TORCH_LIBRARY|RegisterOperators|torch::Library$|DispatchKey$", "library.h"),
    Part("torch/custom_class.h", r"torch::class_$|CustomClassHolder", "custom_class.h"),
    Part("c10/core/DispatchKey.h", r"Dispatcher$|Auto(Dispatch|NonVar)|ExcludeDispatch|cached_cast", "dispatcher.h"),
    Part("torch/csrc/autograd/custom_function.h", r"AutogradContext|(variable|tensor)_list|any_variable", "autograd.h"),
    Part("torch/csrc/inductor/aoti_torch/c/shim.h", r"STABLE_TORCH|torch::stable$|aoti_torch", "stable.h"),
    Part("pybind11/pybind11.h", rf"(py|pybind11)::(?!({_IN_MODULE_H})$)|namespace_py", "builtins.h"),
    Part("pybind11/pybind11.h", r"class_$|enum_$|Bindable$", "classes.h"),
    Part("pybind11/pybind11.h", r"array_t$|(py|pybind11)::(array|buffer)", "numpy.h"),
    Part("pybind11/pybind11.h", r"PyInit_|PyModuleDef", "python.h"),
    Part(
        "c10/cuda/CUDAStream.h",
        r"getStreamFrom|(getDefault|setCurrent)CUDAStream|CUDA(StreamGuard|Event)$",
        "streams.h",
    ),
    Part("ATen/cuda/Exceptions.h", r"getCurrentCUDABlasHandle|TORCH_CUDABLAS|THCublas|cublas[A-Z]", "cublas.h"),
    Part("c10/macros/Macros.h", _EXTRAS, "extras.h"),
    Part("c10/util/TypeSafeSignMath.h", r"is_negative"),
    Part("c10/util/irange.h", r"irange"),
    Part("c10/util/accumulate.h", r"(multiply|sum)_integers|numelements_"),
    Part("c10/util/MathConstants.h", r"c10::(pi|e|frac_\w+|ln_\d+|sqrt_\d)$"),
    Part("c10/cuda/CUDAMathCompat.h", r"cuda::compat$"),
    Part("ATen/NumericUtils.h", r"_isnan|_isinf"),
    Part("ATen/core/PhiloxRNGEngine.h", r"philox_engine$|Philox4_32$"),
    Part("ATen/cuda/DeviceUtils.cuh", r"WARP_(SHFL|BALLOT|SYNC)|ACTIVE_MASK|doLdg"),
    Part("ATen/cuda/NumericLimits.cuh", r"at::numeric_limits|(lower|upper)_bound$"),
    Part("ATen/cuda/detail/KernelUtils.h", r"CUDA_KERNEL_LOOP|GET_BLOCKS|CUDA_NUM_THREADS"),
    Part("ATen/cuda/detail/TensorInfo.cuh", r"TensorInfo|IndexToOffset"),
    Part("ATen/cuda/detail/IntegerDivider.cuh", r"IntDivider"),
    Part("ATen/CollapseDims.h", r"collapse_dims"),
)
STANDARD_NAMES = {
    "algorithm": r"(stable_|partial_)?sort|(min|max|minmax)_element|nth_element|(find|count|copy|remove)(_if)?"
    r"|transform|for_each|(all|any|none)_of|clamp|reverse|unique|upper_bound|binary_search|initializer_list|shuffle",
    "numeric": r"accumulate|iota|partial_sum|inner_product|(in|ex)clusive_scan|gcd|lcm",
    "sstream": r"[io]?stringstream",
    "iostream": r"cout|cerr|clog",
    "memory": r"(unique|shared|weak)_ptr|make_(unique|shared)",
    "functional": r"function|multiplies|bind",
    **{name: name for name in ("array", "map", "set", "unordered_map", "unordered_set", "queue", "mutex", "variant")},
}
"""Standard headers that sources get through torch's, with their most used names. This only saves a second compile."""
HALF_NAMES = {"cuda_fp16.h": r"__half\w*|__\w+2half\w*|half2", "cuda_bf16.h": r"(__)?nv_bfloat162?"}
# These declare little in torch too, so their stubs leave out at::Tensor, which is slow to parse.
SMALL = {"c10/util/Half.h": "half.h", "c10/util/BFloat16.h": "half.h", "ATen/cuda/Atomic.cuh": "atomics.h"}
MOVED = {"ATen/CUDAGeneratorImpl.h": "ATen/cuda/CUDAGeneratorImpl.h", "Python.h": "pybind11/pybind11.h"}


@functools.cache
def parts() -> tuple[Part, ...]:
    """The table, for the installed torch.

    When torch moves code, the old header includes a new one with the same name. A part then belongs to both.
    """
    return tuple(
        part._replace(real=header)
        for part in _PARTS
        for header in (part.real, *sorted(torch_headers.includes(part.real)))
        if PurePath(header).stem == PurePath(part.real).stem
    )
