// The library's entry point, which registers its module, its ops and its backward functions.
#pragma once

#include "opweld/light/objects.h"

namespace ow::extension {

// A _Definitions of frontends/extension/module.py.
inline Object* definitions;

inline Owned own_definitions() { return Owned(host->keep(definitions)); }

// Global constructors only list these, and `define` does the work. Constructors must not throw, and run only
// once, whereas a library may be loaded several times.
struct Definition {
    Definition() { *last = this, last = &next; }
    virtual void define() const = 0;

    Definition* next = nullptr;
    static inline Definition* first;
    static inline Definition** last = &first;
};

}  // namespace ow::extension

#define OW_EXPORTED extern "C" __attribute__((weak, visibility("default")))
OW_EXPORTED const int ow_extension_version = ow::extension::version;
// Tells the runtime that the library calls Host::reported_device. Built wheels fix this name.
OW_EXPORTED const int ow_extension_has_guises = 1;
OW_EXPORTED void ow_extension_define(ow::extension::Object* object) {
    using namespace ow::extension;
    definitions = host->keep(object);
    for (const Definition* each = Definition::first; each; each = each->next) each->define();
}
#undef OW_EXPORTED
