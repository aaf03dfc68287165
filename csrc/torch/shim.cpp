#include "torch/shim.h"

#include <dlfcn.h>

#include "core/error.h"

namespace ow::shim {

namespace {
void* handle;
}

void* find(const char* name) { return dlsym(handle, name); }

void load(const std::string& library) {
    handle = dlopen(library.empty() ? nullptr : library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) fail(Fault::toolchain, "torch's library ", library, " is not loaded; import torch first");
#define OW_FIND(name) (name = reinterpret_cast<decltype(name)>(find(#name)))
#define OW_REQUIRE(name, ...) \
    if (!OW_FIND(name))       \
        fail(Fault::toolchain, "this torch has no " #name "; opweld needs torch 2.10 or later");
    OW_SHIM_FUNCTIONS(OW_REQUIRE)
    OW_REQUIRE(aoti_torch_grad_mode_is_enabled, )
    OW_REQUIRE(aoti_torch_grad_mode_set_enabled, )
    wrap_for_python =
        reinterpret_cast<decltype(wrap_for_python)>(find("_Z16THPVariable_WrapON2at10TensorBaseE"));
    OW_FIND(torch_delete_stable_ivalue);
    OW_FIND(torch_new_stable_ivalue);
    OW_FIND(torch_new_generator_handle);
    OW_FIND(torch_delete_generator);
    OW_FIND(aoti_torch_get_current_cuda_stream);
}

}  // namespace ow::shim
