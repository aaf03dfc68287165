// What the glue around a jt.code body calls. frontends/jittor/code_unit.py writes that glue.
#pragma once

#include "var.h"

namespace ow::jittor {

// The `data` argument.
struct Data {
    struct Item {
        const char* key;
        double value;
    };
    Item* items;  // ends at a null key

    int count(const char* key) const { return find(key)->key != nullptr; }
    double& at(const char* key) const {
        if (!count(key)) throw Failure("data has no \"%s\"", key);
        return find(key)->value;
    }
    double& operator[](const char* key) const { return at(key); }

  private:
    Item* find(const char* key) const {
        Item* item = items;
        while (item->key && strcmp(item->key, key)) ++item;
        return item;
    }
};

template <typename Element, int Rank>
::jittor::Var var_of(const Tensor<Element, Rank>& tensor, ::jittor::NanoString dtype, bool is_bound) {
    ::jittor::NanoVector shape;
    for (int d = 0; d < Rank; ++d) shape.push_back(is_bound && !d ? -tensor.size(d) : tensor.size(d));
    ::jittor::Var var(shape, dtype);
    var.mem_ptr = (void*)tensor.data();
    return var;
}

// Writes each one's rank and then its sizes.
inline void report_shapes(const ::jittor::Var* vars, int count, int64_t address) {
    int64_t* word = reinterpret_cast<int64_t*>(address);
    for (int i = 0; i < count; ++i) {
        *word++ = vars[i].shape.size();
        for (int64_t size : vars[i].shape) *word++ = size;
    }
}

}  // namespace ow::jittor

// Generated code uses these after the user's text, whose aliases are macros. The prefix avoids clashes.
namespace jittor {

using OwData = ow::jittor::Data;

void ow_body(Var* vars, OwData data);

template <typename Element>
Element* ow_pointer(const Var* var) {
    return var->ptr<Element>();
}
inline int64 ow_size(const Var* var, int d) { return var->shape.begin()[d]; }

}  // namespace jittor
