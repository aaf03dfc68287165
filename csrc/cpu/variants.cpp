#include "cpu/variants.h"

#include <dlfcn.h>

#include "core/error.h"
#include "cpu/interrupt.h"
#include "cpu/library.h"

namespace ow::cpu {
namespace {

using emulate::Shape;
using emulate::Variant;

// As USUAL_GRID in warps/layout.py.
constexpr unsigned usual_grid = 1 << 21;

// The variant chosen for one block shape. Each kernel has a lock-free list of them, which only grows.
struct Choice {
    emulate::Triple block;
    bool has_usual_grid;
    const Variant* variant;
    Choice* next;
};

bool fits(const Variant& variant, const Shape& shape) {
    const auto allows = [](unsigned fixed, unsigned size) { return !fixed || fixed == size; };
    return allows(variant.block.x, shape.block.x) && allows(variant.block.y, shape.block.y) &&
           allows(variant.block.z, shape.block.z) && shape.block.x % variant.step == 0 &&
           shape.grid.x <= variant.most_blocks;
}

const Variant* load(const std::string& path) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle) fail(Fault::toolchain, "cannot load a library built for the CPU: ", dlerror());
    if (void* attach = dlsym(handle, "ow_attach"))
        reinterpret_cast<int (*)(const emulate::Runtime*)>(attach)(unchecked_runtime);
    const auto* variant = static_cast<const Variant*>(dlsym(handle, "ow_variant"));
    interrupt::allow_in_library_of(reinterpret_cast<const void*>(variant->run));
    return variant;
}

const Variant* find_or_build(const Job& job) {
    for (const Variant* const* variant = job.code->variants; *variant; ++variant) {
        if (!fits(**variant, job.shape)) continue;
        engine_hooks.tell(job.name, (*variant)->note);
        return *variant;
    }
    if (!job.code->source) return nullptr;
    if (!engine_hooks.build) fail(Fault::toolchain, "this program cannot build code for the warp engine");
    const std::string path = engine_hooks.build(job);
    return path.empty() ? nullptr : load(path);
}

const Variant* chosen(const Job& job) {
    const emulate::Triple block = job.shape.block;
    const bool has_usual_grid = job.shape.grid.x <= usual_grid;
    Choice** head = reinterpret_cast<Choice**>(&job.code->choices);
    for (const Choice* old = __atomic_load_n(head, __ATOMIC_ACQUIRE); old; old = old->next)
        if (old->block.x == block.x && old->block.y == block.y && old->block.z == block.z &&
            old->has_usual_grid == has_usual_grid)
            return old->variant;
    const Variant* variant = find_or_build(job);
    Choice* made = new Choice{block, has_usual_grid, variant, nullptr};
    while (!__atomic_compare_exchange_n(head, &made->next, made, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
    }
    return variant;
}

}  // namespace

void choose_variant(Job& job) {
    const Variant* variant = chosen(job);
    job.run = variant ? variant->run : job.code->run_threads;
    job.scratch_bytes = variant ? variant->scratch_bytes : 0;
}

}  // namespace ow::cpu
