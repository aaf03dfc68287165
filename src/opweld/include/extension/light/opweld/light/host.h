// Everything that passes between an extension and the runtime that loads it. An extension links nothing of
// torch or Python: it is handed this table, in which an Object is a Python object.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ow::extension {

// Built wheels depend on this file. So members are only ever added, at the end of Host or of an enum, and
// that raises abi::version alone: a runtime refuses every library whose `version` is not its own.
constexpr int version = 1;

// Checked mode must see what a plain build skips where there is no GPU: that a tensor is moved, or pinned.
#ifdef OW_CHECKED
constexpr bool is_checked = true;
#else
constexpr bool is_checked = false;
#endif

struct Object;

// A device is a CUDA ordinal, or one of these.
constexpr int cpu_device = -1, current_cuda_device = -2, unset = -3;
constexpr int meta_device = -4;

// The device that a CPU tensor reports when CUDA code runs on the CPU: see
// frontends/extension/device_trials.py.
enum class ReportedDevice { both, cpu, cuda, both_named_cpu };

enum class Constant { none, ellipsis, boolean, dtype, device, memory_format };
enum class Fault { runtime, value, type, index, not_implemented, key, stop_iteration, attribute };

// An argument for one of torch's functions. A null `keyword` is a positional one.
struct Argument {
    Object* object;
    const char* keyword;
};

// The keywords of a function that makes a tensor.
struct Options {
    int dtype = unset, device = unset, memory_format = unset;
    bool requires_grad = false, pinned = false;
};

struct Parameter {
    const char* type;  // for messages; "*args" and "**kwargs" mark py::args and py::kwargs
    const char* name;  // may be null
    Object* fallback;  // null if it has no default
};

// A function that `m.def` has defined. It is never freed.
struct Function {
    const char* name;
    const char* doc;
    int count;
    const Parameter* parameters;
    // Returns the result; or null, with `mismatch` the index of an argument of the wrong type.
    Object* (*call)(const Function& function, Object* const* arguments, bool convert, int* mismatch);
};

// A function that returns an Object gives a new reference. Each may throw, and takes the GIL if it needs it.
struct Host {
    // Whether the extension's CUDA code runs on the CPU, so that CPU tensors stand for CUDA ones.
    bool (*emulates_cuda)();

    Object* (*keep)(Object* object);
    void (*drop)(Object* object);

    Object* (*constant)(Constant kind, int value);
    Object* (*from_integer)(int64_t value, bool is_unsigned);
    Object* (*from_real)(double value);
    Object* (*from_text)(const char* text, size_t size);
    Object* (*sequence)(size_t size, bool is_tuple);
    void (*put)(Object* sequence, size_t index, Object* item);  // takes the item's reference

    // False or null for an object of another type. With `convert`, whatever Python can convert is taken.
    bool (*is_none)(Object* object);
    bool (*to_boolean)(Object* object, bool convert, bool* value);
    bool (*to_integer)(Object* object, bool convert, bool is_unsigned, int64_t* value);
    bool (*to_real)(Object* object, bool convert, double* value);
    bool (*to_constant)(Object* object, Constant kind, int* value);
    const char* (*to_text)(Object* object, size_t* size);
    bool (*to_size)(Object* sequence, size_t* size);
    Object* (*item)(Object* sequence, size_t index);

    // `impl` is what to_tensor returned, and lives as long as the object.
    void* (*to_tensor)(Object* object);
    const int64_t* (*sizes)(void* impl, int64_t* rank);
    const int64_t* (*strides)(void* impl);
    int (*dtype)(void* impl);
    int (*device)(void* impl);
    void* (*data)(Object* tensor, void* impl);

    // Calls `torch.name`, or for ".name" a method of the first argument. `name` must live for ever.
    Object* (*invoke)(const char* name, const Argument* arguments, size_t count, const Options* options);
    void* (*stream)(int device);

    // Returns whether the thread held the GIL before.
    bool (*hold_gil)(bool held);
    void (*parallel_for)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                         void* closure);

    void (*define)(Object* module, const Function* function);
    void (*raise)(Fault fault, const char* message);

    // A new tensor, without Python's parsing of arguments. Null `strides` are contiguous ones. It returns
    // null for unusual options and on any error; the caller then falls back to `invoke`.
    Object* (*allocate)(const int64_t* sizes, const int64_t* strides, size_t rank, Options options,
                        bool zeroed);

    int64_t (*rank)(void* impl);
    bool (*is_contiguous)(void* impl);

    ReportedDevice (*reported_device)();
};

// The library exports `ow_extension_version`, an int, and a function of this type as `ow_extension_define`.
using Define = void (*)(Object* module);

}  // namespace ow::extension

// The runtime's table for the library that is being loaded. Constructors of globals already need it.
extern "C" __attribute__((weak, visibility("default"))) const ow::extension::Host* ow_extension_host();
