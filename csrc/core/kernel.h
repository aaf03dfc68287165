// The one interface between the runtime and a back end: a Kernel takes a Call.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/view.h"

namespace ow {

constexpr int max_parameters = 128;
constexpr int max_parameter_bytes = 4096;

// Process-wide, so that autograd's threads follow the thread that set it.
enum class Mode { normal, emulate, checked, profiled };
Mode current_mode();
// The mode plus four times a number for the architecture that the CPU emulates: see kernels/modes.py.
int mode_key();
void set_mode(int key);

// What a kernel may do to a tensor. A module's launch does not say. A result or scratch that is `filled` has
// been written already.
enum class Role { unknown, input, in_place, result, filled, scratch };

// The value for one parameter.
struct Argument {
    // A struct is passed either as bytes or field by field. The arguments that are then unused are `blank`.
    enum class Kind { absent, integer, real, boolean, tensor, list, random, bytes, blank } kind;
    Role role;
    const char* name;     // of the op's argument; null in a module's launch
    const View* view;     // of a tensor, ragged values, a list's tensors in a row, or a key in memory
    const View* offsets;  // null unless it is ragged
    int64_t integer;      // also a boolean, a list's length, a key, or the number of bytes
    double real;
    const char* bytes;  // of a struct, or of a tensor's abi::TensorMap
    bool is_strided;    // the kernel is told the strides, so a pointer need not be contiguous
};

struct Geometry {
    int64_t grid[3] = {1, 1, 1};
    int64_t block[3] = {1, 1, 1};
    int64_t shared = 0;   // dynamic shared memory, in bytes
    int64_t cluster = 1;  // blocks along x
    bool cooperative = false;
};

// Whether a launch would take it, leaving aside what the device and the kernel allow.
bool is_within_limits(const Geometry& geometry);

// A grid or a block, for an error.
std::string triple(const int64_t* sizes);

struct Call {
    Geometry geometry;
    int device;  // of the tensors
    const Argument* arguments;
    void** parameters;  // as cuLaunchKernel takes them
    // Where each argument's value lies in those. Whatever stands for a tensor begins with the address of its
    // data, which a back end may overwrite.
    void** values;
};

class Kernel {
  public:
    Kernel(std::string name, const std::vector<abi::Parameter>& codes, bool has_grid);
    virtual ~Kernel() = default;

    // Checks and converts the arguments, checks the geometry, and runs unless the grid is empty.
    // An argument of the wrong type throws the fault `mismatch`.
    void launch(const Geometry& geometry, int device, const Argument* arguments, int count, Fault mismatch);
    // Does the checks of `launch`, and runs nothing.
    void try_out(const Geometry& geometry, const Argument* arguments, int count, Fault mismatch) const;

    // What an error calls parameter `index`.
    std::string parameter_name(int index, const Argument& argument) const;

    const std::string name;
    const std::vector<abi::Parameter> codes;
    const std::vector<abi::Parameter> parameters;  // a struct's fields follow it, and each takes an argument
    const bool has_grid;                           // false for a host function
    std::vector<std::string> parameter_names;  // as scanned from the source; empty if it was not found there
    std::atomic<uint64_t> checked_launches{0};

    // Whether it takes a struct or an ow::Random, which a module's launch has to prepare.
    bool needs_spreading() const { return needs_spreading_; }

  private:
    struct Packed {
        alignas(128) char storage[max_parameter_bytes];
        void *parameters[max_parameters], *values[max_parameters];
    };
    struct Place {
        int offset, bytes;  // in the storage
        bool is_field;
    };

    void pack(const Argument* arguments, int count, Fault mismatch, Packed& packed) const;
    bool is_told_strides(int index, const Argument& argument) const;
    void run_with_tables(const Call& call);
    virtual void run(const Call& call) = 0;
    virtual bool is_for_a_gpu() const { return false; }

    std::vector<Place> places_;
    int bytes_ = 0;
    bool needs_spreading_ = false, needs_tables_ = false;
};

// Throws unless the argument could be passed for the parameter; with none, unless something could.
void check_parameter(const std::string& about, abi::Parameter parameter, const Argument* argument);

}  // namespace ow
