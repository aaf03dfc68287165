// Checked mode's side in a library. The compiler's thread and alignment sanitisers call a function before
// each access; these are those functions, and they pass what matters on to the runtime.
#pragma once

#include "opweld/emulate/library.h"

#define OW_UNWATCHED __attribute__((no_sanitize("thread", "alignment"))) OW_UNPROFILED
#define OW_CALLER __builtin_return_address(0)
// The compiler adds its calls late, when it would have dropped these as unused. They have names of our own
// in C++, as it knows the real ones with other types.
#define OW_HOOK(Result, symbol, ...)                   \
    Result hook##symbol(__VA_ARGS__) __asm__(#symbol); \
    OW_UNWATCHED __attribute__((used, weak)) Result hook##symbol(__VA_ARGS__)

namespace ow::emulate {

extern "C" void* __real_malloc(size_t);

// A library's constructors run before it is attached.
OW_UNWATCHED __attribute__((noinline)) static void report(const volatile void* address, size_t bytes,
                                                          Access access, const void* code) {
    if (!runtime) return;
    const bool is_plain = access == Access::read || access == Access::write;
    if (is_plain && size_t(address) - runtime->watched[0] >= runtime->watched[1]) {
        if (access == Access::read || size_t(address) - runtime->watched[2] < runtime->watched[3]) return;
        if (size_t(address) - size_t(__builtin_frame_address(0)) < 512 << 10) return;  // the thread's stack
    }
    while (runtime->access(const_cast<const void*>(address), bytes, access, code)) yield();
}

OW_UNWATCHED __attribute__((noinline)) inline void tell(Event event, const void* address, int64_t a,
                                                        int64_t b) {
    if (runtime) runtime->event(event, address, a, b, OW_CALLER);
}

// source/rewrite.py puts this before each `return;`.
OW_INLINE constexpr void returned() {
    if (!__builtin_is_constant_evaluated()) tell(Event::returned, nullptr, 0, 0);
}

template <typename T>
inline constexpr size_t element_bytes = sizeof(T);
template <typename T, size_t Size>
inline constexpr size_t element_bytes<T[Size]> = element_bytes<T>;

// What `__shared__ T name[N]` refers to.
template <typename T>
T& static_shared(const void* key, const char* name) {
    return *(T*)runtime->static_shared(key, sizeof(T), element_bytes<T>, name);
}

// What `__device__ T name[N]` refers to. Each thread of the system asks once, and all must get one answer: so
// a variable that is first used outside any call, as by a constructor, is never watched.
template <typename T>
OW_UNWATCHED T& device_variable(T& value, const char* name) {
    struct Known {
        const volatile void* value;
        void* memory;
        const Known* next;
    };
    static const Known* first;
    for (const Known* known = first; known; known = known->next)
        if (known->value == &value) return *(T*)known->memory;
    void* copy =
        runtime ? runtime->device_variable((void*)&value, sizeof(T), element_bytes<T>, name) : nullptr;
    Known* known = static_cast<Known*>(__real_malloc(sizeof(Known)));
    *known = {&value, copy ? copy : (void*)&value, first};
    return *(T*)(first = known)->memory;
}

// device/atomics.h declares it.
inline void block_scope(bool on) { tell(Event::block_scope, nullptr, on, 0); }

// kernel.h declares these three, for its views.
inline void row_taken(const void* data, int64_t offset, int64_t bytes) {
    tell(Event::row, data, offset, bytes);
}
inline void all_rows_taken(const void* data) { tell(Event::all_rows, data, 0, 0); }
inline void* outside(const void* data, int dimension, int64_t index, int64_t size) {
    return runtime->outside(data, dimension, index, size);
}

OW_UNWATCHED static void report_struct_store(void* address, size_t bytes, const void* code) {
    report(address, bytes, Access::write, code);
    if (runtime && runtime->is_repeating()) tell(Event::struct_stored, address, bytes, 0);
}

#define OW_ACCESS(name, bytes, access) \
    OW_HOOK(void, __tsan_##name##bytes, void* address) { report(address, bytes, Access::access, OW_CALLER); }
#ifdef __clang__
#define OW_UNALIGNED(bytes)                                  \
    OW_ACCESS(unaligned_read, bytes, read)                   \
    OW_ACCESS(unaligned_write, bytes, write)                 \
    OW_ACCESS(unaligned_volatile_read, bytes, volatile_read) \
    OW_ACCESS(unaligned_volatile_write, bytes, volatile_write)
#else
#define OW_UNALIGNED(bytes)
#endif
#define OW_ACCESSES(bytes)                           \
    OW_ACCESS(read, bytes, read)                     \
    OW_ACCESS(write, bytes, write)                   \
    OW_ACCESS(volatile_read, bytes, volatile_read)   \
    OW_ACCESS(volatile_write, bytes, volatile_write) \
    OW_UNALIGNED(bytes)
OW_ACCESSES(1)
OW_ACCESSES(2)
OW_ACCESSES(4)
OW_ACCESSES(8)
OW_ACCESSES(16)
#ifdef OW_PROFILED
// A struct that is less aligned than it is large, as float3 is: a GPU moves it word by word.
OW_UNWATCHED static void report_parts(char* address, size_t bytes, Access access, const void* code) {
    const size_t alignment = size_t(address) | bytes | (bytes > 16 && bytes % 16 == 0 ? 16 : 4);
    const size_t part = alignment & -alignment;
    for (size_t done = 0; done < bytes; done += part) report(address + done, part, access, code);
}
OW_HOOK(void, __tsan_read_range, char* address, size_t bytes) {
    report_parts(address, bytes, Access::read, OW_CALLER);
}
OW_HOOK(void, __tsan_write_range, char* address, size_t bytes) {
    report_parts(address, bytes, Access::write, OW_CALLER);
}
#else
OW_HOOK(void, __tsan_read_range, void* address, size_t bytes) {
    report(address, bytes, Access::read, OW_CALLER);
}
OW_HOOK(void, __tsan_write_range, void* address, size_t bytes) {
    report_struct_store(address, bytes, OW_CALLER);
}
#endif
OW_HOOK(void, __tsan_init, void) {}
OW_HOOK(void, __tsan_vptr_read, void*) {}
OW_HOOK(void, __tsan_vptr_update, void*, void*) {}
OW_HOOK(void, __tsan_atomic_thread_fence, int) { tell(Event::device_fence, nullptr, 0, 0); }
OW_HOOK(void, __tsan_atomic_signal_fence, int) { tell(Event::block_fence, nullptr, 0, 0); }

// One thread runs at a time in checked mode, so plain code is atomic.
#define OW_UPDATE(bits, name, access, result)                                                              \
    OW_HOOK(uint##bits##_t, __tsan_atomic##bits##_##name, uint##bits##_t* address, uint##bits##_t value) { \
        report(address, bits / 8, Access::access, OW_CALLER);                                              \
        const auto old = *address;                                                                         \
        *address = result;                                                                                 \
        return old;                                                                                        \
    }
#define OW_COMPARE(bits, name)                                                                     \
    OW_HOOK(bool, __tsan_atomic##bits##_##name, uint##bits##_t* address, uint##bits##_t* expected, \
            uint##bits##_t value) {                                                                \
        report(address, bits / 8, Access::atomic_update, OW_CALLER);                               \
        if (*address != *expected) return *expected = *address, false;                             \
        return *address = value, true;                                                             \
    }
#define OW_ATOMICS(bits)                                                                         \
    OW_HOOK(uint##bits##_t, __tsan_atomic##bits##_load, uint##bits##_t* address) {               \
        report(address, bits / 8, Access::atomic_read, OW_CALLER);                               \
        return *address;                                                                         \
    }                                                                                            \
    OW_HOOK(uint##bits##_t, __tsan_atomic##bits##_compare_exchange_val, uint##bits##_t* address, \
            uint##bits##_t expected, uint##bits##_t value) {                                     \
        report(address, bits / 8, Access::atomic_update, OW_CALLER);                             \
        return *address == expected ? (*address = value, expected) : *address;                   \
    }                                                                                            \
    OW_UPDATE(bits, store, atomic_write, value)                                                  \
    OW_UPDATE(bits, exchange, atomic_write, value)                                               \
    OW_UPDATE(bits, fetch_add, atomic_update, old + value)                                       \
    OW_UPDATE(bits, fetch_sub, atomic_update, old - value)                                       \
    OW_UPDATE(bits, fetch_and, atomic_update, old& value)                                        \
    OW_UPDATE(bits, fetch_or, atomic_update, old | value)                                        \
    OW_UPDATE(bits, fetch_xor, atomic_update, old ^ value)                                       \
    OW_COMPARE(bits, compare_exchange_strong)                                                    \
    OW_COMPARE(bits, compare_exchange_weak)
OW_ATOMICS(8)
OW_ATOMICS(16)
OW_ATOMICS(32)
OW_ATOMICS(64)

struct Mismatch {
    const char* file;
    unsigned line, column;
    const void* type;
    unsigned char log_alignment;
};
OW_HOOK(void, __ubsan_handle_type_mismatch_v1, const Mismatch* mismatch, void* address) {
    if (runtime) runtime->event(Event::misaligned, address, 1 << mismatch->log_alignment, 0, OW_CALLER);
}

#ifdef OW_CHECK_INDICES
// source/subscripts.py defines it: whether the index here may lie outside its array.
static bool may_stray(unsigned line, unsigned column);

struct BadIndex {
    struct Type {
        unsigned short kind,
            info;  // of an integer: twice the logarithm of its bits, plus one if it is signed
        char name[1];
    };
    const char* file;
    unsigned line, column;
    const Type *array, *index;
};
static void bad_index(const BadIndex* where, uint64_t index) __asm__("__ubsan_handle_out_of_bounds");
OW_UNWATCHED __attribute__((used)) static void bad_index(const BadIndex* where, uint64_t index) {
    if (!runtime || may_stray(where->line, where->column)) return;
    const int spare_bits = where->index->info & 1 ? 64 - (1 << where->index->info / 2) : 0;
    runtime->event(Event::bad_index, where->array->name, int64_t(index << spare_bits) >> spare_bits, 0,
                   OW_CALLER);
}
#endif

// The linker sends the library's calls of these functions here.
extern "C" void* __real_memmove(void*, const void*, size_t);
extern "C" void* __real_memset(void*, int, size_t);
#define OW_COPY(symbol)                                                \
    OW_HOOK(void*, symbol, void* to, const void* from, size_t bytes) { \
        report(from, bytes, Access::read, OW_CALLER);                  \
        report_struct_store(to, bytes, OW_CALLER);                     \
        return __real_memmove(to, from, bytes);                        \
    }
#define OW_FILL(symbol)                                         \
    OW_HOOK(void*, symbol, void* to, int value, size_t bytes) { \
        report(to, bytes, Access::write, OW_CALLER);            \
        return __real_memset(to, value, bytes);                 \
    }
OW_COPY(__wrap_memcpy)
OW_COPY(__wrap_memmove)
OW_FILL(__wrap_memset)

// The host's heap, and a kernel's. The long names are those of new, new[], delete and delete[].
#define OW_ALLOCATE(symbol, bytes, parameters, arguments)                                   \
    extern "C" void* __real_##symbol parameters;                                            \
    OW_HOOK(void*, __wrap_##symbol, OW_LIST parameters) {                                   \
        void* memory = __real_##symbol arguments;                                           \
        if (memory && runtime) runtime->event(Event::allocated, memory, bytes, 0, nullptr); \
        return memory;                                                                      \
    }
#define OW_RELEASE(symbol, parameters, arguments)                                     \
    extern "C" void __real_##symbol parameters;                                       \
    OW_HOOK(void, __wrap_##symbol, OW_LIST parameters) {                              \
        if (memory && runtime) runtime->event(Event::freeing, memory, 0, 0, nullptr); \
        __real_##symbol arguments;                                                    \
    }
#define OW_LIST(...) __VA_ARGS__
OW_ALLOCATE(malloc, bytes, (size_t bytes), (bytes))
OW_ALLOCATE(calloc, count* bytes, (size_t count, size_t bytes), (count, bytes))
OW_ALLOCATE(_Znwm, bytes, (size_t bytes), (bytes))
OW_ALLOCATE(_Znam, bytes, (size_t bytes), (bytes))
OW_RELEASE(free, (void* memory), (memory))
OW_RELEASE(_ZdlPv, (void* memory), (memory))
OW_RELEASE(_ZdaPv, (void* memory), (memory))
OW_RELEASE(_ZdlPvm, (void* memory, size_t bytes), (memory, bytes))
OW_RELEASE(_ZdaPvm, (void* memory, size_t bytes), (memory, bytes))

OW_HOOK(int, __wrap_printf, const char* format, ...) {
    if (runtime && runtime->is_repeating()) return 0;
    __builtin_va_list values;
    __builtin_va_start(values, format);
    const int count = __builtin_vprintf(format, values);
    __builtin_va_end(values);
    return count;
}

#ifdef __clang__
OW_COPY(__tsan_memcpy)
OW_COPY(__tsan_memmove)
OW_FILL(__tsan_memset)
#endif

}  // namespace ow::emulate

#undef OW_LIST
#undef OW_RELEASE
#undef OW_ALLOCATE
#undef OW_FILL
#undef OW_COPY
#undef OW_ATOMICS
#undef OW_COMPARE
#undef OW_UPDATE
#undef OW_ACCESSES
#undef OW_UNALIGNED
#undef OW_ACCESS
#undef OW_HOOK
