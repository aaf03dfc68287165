// torch's stable C functions (2.10 on), declared by hand and found at run time.
#pragma once

#include <cstdint>
#include <string>

#include "core/framework.h"

struct _object;  // PyObject

namespace ow::shim {

using LibraryHandle = struct OpaqueLibrary*;
using ListHandle = struct OpaqueList*;
using BoxedKernel = void (*)(uint64_t* stack, uint64_t arguments, uint64_t results);

// The torch version whose stack conventions the boxed kernels follow.
constexpr uint64_t stack_version = uint64_t(2) << 56 | uint64_t(10) << 48;
constexpr int32_t cpu_device = 0, cuda_device = 1, strided_layout = 0;

// Each returns zero on success.
#define OW_SHIM_FUNCTIONS(X)                                                                                \
    X(aoti_torch_is_defined, TensorHandle, bool*)                                                           \
    X(aoti_torch_is_contiguous, TensorHandle, bool*)                                                        \
    X(aoti_torch_get_layout, TensorHandle, int32_t*)                                                        \
    X(aoti_torch_get_data_ptr, TensorHandle, void**)                                                        \
    X(aoti_torch_get_storage_offset, TensorHandle, int64_t*)                                                \
    X(aoti_torch_get_dim, TensorHandle, int64_t*)                                                           \
    X(aoti_torch_get_sizes, TensorHandle, int64_t**)                                                        \
    X(aoti_torch_get_strides, TensorHandle, int64_t**)                                                      \
    X(aoti_torch_get_dtype, TensorHandle, int32_t*)                                                         \
    X(aoti_torch_get_device_type, TensorHandle, int32_t*)                                                   \
    X(aoti_torch_get_device_index, TensorHandle, int32_t*)                                                  \
    X(aoti_torch_empty_strided, int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t,         \
      TensorHandle*)                                                                                        \
    X(aoti_torch_create_tensor_from_blob, void*, int64_t, const int64_t*, const int64_t*, int64_t, int32_t, \
      int32_t, int32_t, TensorHandle*)                                                                      \
    X(aoti_torch_aten_fill__Scalar, TensorHandle, double)                                                   \
    X(aoti_torch_copy_, TensorHandle, TensorHandle, int32_t)                                                \
    X(aoti_torch_new_tensor_handle, TensorHandle, TensorHandle*)                                            \
    X(aoti_torch_delete_tensor_object, TensorHandle)                                                        \
    X(aoti_torch_library_init_impl, const char*, const char*, const char*, uint32_t, LibraryHandle*)        \
    X(aoti_torch_library_init_fragment, const char*, const char*, uint32_t, LibraryHandle*)                 \
    X(aoti_torch_library_def, LibraryHandle, const char*)                                                   \
    X(torch_call_dispatcher, const char*, const char*, uint64_t*, uint64_t)                                 \
    X(torch_list_size, ListHandle, size_t*)                                                                 \
    X(torch_list_get_item, ListHandle, size_t, uint64_t*)                                                   \
    X(torch_delete_list, ListHandle)                                                                        \
    X(aoti_torch_delete_library_object, LibraryHandle)                                                      \
    X(torch_library_impl, LibraryHandle, const char*, BoxedKernel, uint64_t)                                \
    X(torch_parallel_for, int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*)              \
    X(torch_get_num_threads, uint32_t*)

#define OW_DECLARE(name, ...) inline int32_t (*name)(__VA_ARGS__) = nullptr;
OW_SHIM_FUNCTIONS(OW_DECLARE)
// Null before torch 2.13, where plain delete frees an optional's box.
OW_DECLARE(torch_delete_stable_ivalue, uint64_t*)
// Null before torch 2.13, which passes a kernel no generator but None.
OW_DECLARE(torch_new_stable_ivalue, uint64_t**)
OW_DECLARE(torch_new_generator_handle, void*, void**)
OW_DECLARE(torch_delete_generator, void*)
// Null in a build of torch without CUDA.
OW_DECLARE(aoti_torch_get_current_cuda_stream, int32_t, void**)
#undef OW_DECLARE
inline bool (*aoti_torch_grad_mode_is_enabled)() = nullptr;
inline void (*aoti_torch_grad_mode_set_enabled)(bool) = nullptr;

// The one function that is not stable: the shim cannot hand a tensor to Python. Its mangled name fixes its
// signature, and where it is missing, calls lose their shortcut past the dispatcher and nothing else.
inline _object* (*wrap_for_python)(TensorHandle) = nullptr;

// Any symbol of torch's libraries; null if there is none.
void* find(const char* name);

template <typename Function>
Function* find_function(const char* name) {
    return reinterpret_cast<Function*>(find(name));
}

// Frees the box of an optional argument, but not what it holds.
inline void free_box(uint64_t* box) {
    torch_delete_stable_ivalue ? void(torch_delete_stable_ivalue(box)) : delete box;
}

// Finds the functions through `library`, a loaded library that depends on torch's; empty for the program
// itself.
void load(const std::string& library);

}  // namespace ow::shim
