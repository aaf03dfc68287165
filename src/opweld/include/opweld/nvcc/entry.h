// The glue for one function of a source that nvcc builds.
#pragma once

#include <assert.h>
#include <stdio.h>

#include <type_traits>
#include <utility>

#include "opweld/abi.h"
#include "opweld/emulate/runtime.h"
#include "opweld/gpu.h"

namespace ow::nvcc {

#ifdef __CUDACC_RDC__
// Checks a child launch. It is inserted as a temporary in the launch's grid argument, so its destructor runs
// just after the launch.
struct ChildLaunch {
    __device__ dim3 operator=(dim3 grid) { return grid; }
    __device__ ~ChildLaunch() {
        if (const cudaError_t error = cudaPeekAtLastError()) {
            printf("opweld: a kernel could not launch its child: %s\n", cudaGetErrorString(error));
            __trap();
        }
    }
};

// A graph whose last node launches children is reported done while they run, so this comes after it.
static __global__ void after_children() {}
inline void end_call() { after_children<<<1, 1>>>(); }
#else
inline void end_call() {}
#endif

template <auto Function, typename Type = std::decay_t<decltype(Function)>>
struct Glue;

template <auto Function, typename Result, typename... P>
struct Glue<Function, Result (*)(P...)> {
    using Codes = abi::CodesOf<P...>;

    template <size_t... Index>
    static void spread([[maybe_unused]] void** parameters, std::index_sequence<Index...>) {
        Function(*static_cast<std::remove_reference_t<P>*>(parameters[Index])...);
    }
    static void call(void** parameters, const emulate::Shape&) {
        spread(parameters, std::index_sequence_for<P...>());
        end_call();
    }

    static void launch(void** parameters, const emulate::Shape& shape) {
        const void* kernel = (const void*)Function;
        const dim3 grid(shape.grid.x, shape.grid.y, shape.grid.z);
        const dim3 block(shape.block.x, shape.block.y, shape.block.z);
        if (shape.shared)
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared);
        if (shape.cooperative)
            cudaLaunchCooperativeKernel(kernel, grid, block, parameters, shape.shared, nullptr);
        else
            cudaLaunchKernel(kernel, grid, block, parameters, shape.shared, nullptr);
        end_call();
    }

    static constexpr emulate::Entry host_entry() { return {Codes::count, abi::Table<Codes>::codes, call}; }
    static constexpr emulate::Entry kernel_entry() {
        return {Codes::count, abi::Table<Codes>::codes, launch};
    }
};

}  // namespace ow::nvcc

#define OW_EXPORT extern "C" __attribute__((visibility("default")))
