// A tensor, as Jittor's C++ sees it.
#pragma once

#include "common.h"

namespace jittor {

struct NodeFlags {
    // Only the first two change anything here; the rest are advice to Jittor's scheduler.
    enum Flags { _cpu, _cuda, _vary_shape, _manual_set_vnbb, _needed_by_backward, _force_fuse, _stop_fuse };

    unsigned bits = 0;

    void set(Flags flag, int on = 1) { bits = (bits & ~(1u << flag)) | (on & 1u) << flag; }
    unsigned get(Flags flag) const { return bits >> flag & 1; }
};

struct Var {
    NanoVector shape;
    NanoString ns;
    NodeFlags flags;
    // Elements; negative while the shape is only an upper bound.
    int64 num;
    int64 size;
    void* mem_ptr = nullptr;
    // The number by which the Python side refers to it.
    int64 ow_id = 0;

    Var(NanoVector shape, NanoString dtype) : ns(dtype) { set_shape(shape); }

    NanoString dtype() const { return ns; }
    int dsize() const { return ns.dsize(); }
    bool is_float() const { return ns.is_float(); }
    int64 numel() const { return num; }
    template <typename Element>
    Element* ptr() const {
        return static_cast<Element*>(mem_ptr);
    }

    void set_shape(NanoVector sizes) {
        shape = sizes.size() ? sizes : NanoVector(1);
        uint64 count = 1;
        bool is_bound = false;
        for (int64 n : shape) count *= n < 0 ? -n : n, is_bound |= n < 0;
        size = count * dsize();
        num = is_bound ? -count : count;
    }
};

// Owns nothing: a call's Vars live as long as its op.
struct VarPtr {
    Var* ptr;

    VarPtr(Var* ptr = nullptr) : ptr(ptr) {}
    Var* operator->() const { return ptr; }
    operator Var*() const { return ptr; }
};

}  // namespace jittor
