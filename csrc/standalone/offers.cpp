#include "standalone/offers.h"

#include <link.h>

#include <cstddef>
#include <cstring>

namespace ow::standalone {
namespace {

struct Owned {
    Offer* offer;
    const Owned* next;
};
std::atomic<const Owned*> owned;

using Join = const Offer* (*)(Offer*);

// Libraries find each other by an ELF note, from packaging/export/contents.S. Symbols would need dlopen,
// which may run another library's constructors too soon.
Join join_function_in(const char* note, const char* end, size_t alignment) {
    const auto padded = [&](size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; };
    while (end - note >= std::ptrdiff_t(sizeof(ElfW(Nhdr)))) {
        const auto& [name_bytes, body_bytes, type] = *reinterpret_cast<const ElfW(Nhdr)*>(note);
        const char* body = note + padded(sizeof(ElfW(Nhdr)) + name_bytes);
        if (end - body < std::ptrdiff_t(body_bytes)) break;
        if (type == 1 && name_bytes == 7 && body_bytes == 4 &&
            !std::memcmp(note + sizeof(ElfW(Nhdr)), "opweld", 7))
            return reinterpret_cast<Join>(reinterpret_cast<uintptr_t>(body) +
                                          *reinterpret_cast<const int32_t*>(body));
        note = body + padded(body_bytes);
    }
    return nullptr;
}

}  // namespace

// The function that the note points to. It does `join_owner` for the ops that this library owns.
extern "C" const Offer* ow_join(Offer* offer) {
    for (const Owned* each = owned; each; each = each->next) {
        if (std::strcmp(each->offer->name, offer->name)) continue;
        if (std::strcmp(each->offer->identity, offer->identity)) return each->offer;
        for (Offer *last = each->offer, *next = nullptr; !last->next.compare_exchange_strong(next, offer);
             next = nullptr)
            last = next;
        return each->offer;
    }
    return nullptr;
}

void become_owner(Offer& offer) { owned = new Owned{&offer, owned}; }

const Offer* join_owner(Offer& offer) {
    struct Search {
        Offer* offer;
        const Offer* found;
    } search{&offer, nullptr};
    const auto visit = [](dl_phdr_info* object, size_t, void* closure) {
        Search& search = *static_cast<Search*>(closure);
        for (const auto* part = object->dlpi_phdr; part != object->dlpi_phdr + object->dlpi_phnum; ++part) {
            if (part->p_type != PT_NOTE) continue;
            const char* notes = reinterpret_cast<const char*>(object->dlpi_addr + part->p_vaddr);
            const Join join = join_function_in(notes, notes + part->p_memsz, part->p_align == 8 ? 8 : 4);
            if (join && (search.found = join(search.offer))) return 1;
        }
        return 0;
    };
    dl_iterate_phdr(visit, &search);
    return search.found;
}

}  // namespace ow::standalone
