// cudaLaunchKernel, for CUDA source. A void* has lost the kernel's parameter types, so source/launches.py
// turns `(void*)kernel<T>` into `ow::emulate::erased<kernel<T>>("kernel")`, which records them.
#pragma once

#include "opweld/emulate/host_api.h"
#include "opweld/emulate/launch.h"

namespace ow::emulate {
namespace {

template <typename... P, typename Kernel, int... Index>
void spread_and_launch(Launcher<Kernel> launcher, Indices<Index...>, [[maybe_unused]] void** parameters) {
    launcher(*static_cast<P*>(parameters[Index])...);
}

// The kernel is called through its pointer. Sources that launch this way often hold hundreds of instances,
// and a vectorised loop for each would take minutes to build.
template <typename... P>
void launch_packed(const ErasedKernel& kernel, void** parameters, const Shape& shape, Place place) {
    const Launcher<void (*)(P...)> launcher{kernel.name, (void (*)(P...))kernel.address, shape, place};
    spread_and_launch<P...>(launcher, CountTo<sizeof...(P)>(), parameters);
}

// The warp engine has to see the kernel, and builds only those that are launched.
template <auto Function, typename... P>
void launch_known(const ErasedKernel& kernel, void** parameters, const Shape& shape, Place place) {
    const auto call = [](const P&... values) { Function(values...); };
    const Launcher<decltype(call)> launcher{kernel.name, call, shape, place};
    spread_and_launch<P...>(launcher, CountTo<sizeof...(P)>(), parameters);
}

template <auto Function, typename... P>
constexpr auto launcher_for(void (*)(P...)) {
#ifdef OW_WARPS
    return launch_known<Function, P...>;
#else
    return launch_packed<P...>;
#endif
}

__attribute__((noinline)) inline const ErasedKernel* note_kernel(const ErasedKernel& kernel) {
    auto* noted = new ErasedKernel(kernel);
    while (!__atomic_compare_exchange_n(&erased_kernels, &noted->next, noted, false, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
    return noted;
}

template <auto Function>
void* erased(const char* name) {
    [[maybe_unused]] static const ErasedKernel* const noted =
        note_kernel({(void*)Function, launcher_for<Function>(Function), name, nullptr});
    return (void*)Function;
}

}  // namespace
}  // namespace ow::emulate

#define OW_LAUNCH(name, cooperative)                                                                     \
    template <typename... P>                                                                             \
    static cudaError_t name(void (*kernel)(P...), dim3 grid, dim3 block, void** parameters,              \
                            size_t shared = 0, cudaStream_t = nullptr, OW_HERE) {                        \
        const ow::emulate::Shape shape{                                                                  \
            {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared, cooperative, false};          \
        ow::emulate::launch_packed<P...>({(void*)kernel, nullptr, "given to " #name}, parameters, shape, \
                                         place);                                                         \
        return cudaSuccess;                                                                              \
    }
OW_LAUNCH(cudaLaunchKernel, false)
OW_LAUNCH(cudaLaunchCooperativeKernel, true)
#undef OW_LAUNCH

template <typename... P, typename... Given>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, void (*kernel)(P...),
                                      Given&&... arguments) {
    const dim3 grid = launch->gridDim, block = launch->blockDim;
    ow::emulate::Shape shape{
        {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, launch->dynamicSmemBytes, false, false};
    for (unsigned i = 0; i < launch->numAttrs; ++i) {
        const auto& [id, value] = launch->attrs[i];
        if (id == cudaLaunchAttributeCooperative) shape.cooperative = value.cooperative;
        if (id == cudaLaunchAttributeClusterDimension &&
            value.clusterDim.x * value.clusterDim.y * value.clusterDim.z > 1)
            ow::emulate::runtime->fail(0, "cudaLaunchKernelEx asks for clusters of blocks, ",
                                       "which need a GPU", {});
    }
    ow::emulate::Launcher<void (*)(P...)>{"given to cudaLaunchKernelEx", kernel, shape, {}}(P(arguments)...);
    return cudaSuccess;
}
