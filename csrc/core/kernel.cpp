// From arguments to a kernel's parameters, the same way for every back end.
#include "core/kernel.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

namespace ow {
namespace {

using abi::Kind;
using abi::Number;

std::atomic<int> mode{int(Mode::normal)};

bool is_integer(Number number) { return number == Number::signed_int || number == Number::unsigned_int; }

std::string type_name(abi::Parameter p) {
    std::string name = "a type that opweld cannot pass";
    if (p.number() == Number::any) name = "void";
    if (p.number() == Number::boolean) name = "bool";
    if (p.number() == Number::bfloat) name = "__nv_bfloat16";
    if (p.number() == Number::floating)
        name = p.bytes() == 2 ? "__half" : p.bytes() == 4 ? "float" : "double";
    if (is_integer(p.number()))
        name = join(p.number() == Number::signed_int ? "int" : "uint", 8 * p.bytes(), "_t");
    if (p.kind() == Kind::pointer) return "a pointer to " + name;
    if (p.kind() == Kind::tensor) return join("ow::Tensor<", name, ", ", p.rank(), ">");
    if (p.kind() == Kind::ragged) return join("ow::Ragged<", name, ">");
    return name;
}

std::string argument_name(const Argument& argument) {
    if (argument.kind == Argument::Kind::absent) return "None";
    if (argument.kind == Argument::Kind::integer) return "an int";
    if (argument.kind == Argument::Kind::real) return "a float";
    if (argument.kind == Argument::Kind::boolean) return "a bool";
    const char* dtype = DType::of(argument.view->dtype).name;
    return join(argument.offsets ? "a ragged " : "a ", argument.view->rank + bool(argument.offsets), "-D ",
                dtype ? dtype : "unsupported dtype's", " tensor");
}

// Integers fit by width, whatever their sign.
bool fits(const DType& dtype, abi::Parameter p) {
    if (!dtype.name || (dtype.lanes > 1 && p.kind() != Kind::pointer)) return false;
    if (p.number() == Number::any) return true;
    const bool integers =
        is_integer(p.number()) && (is_integer(dtype.number) || dtype.number == Number::boolean);
    return dtype.bytes == p.bytes() && (integers || dtype.number == p.number());
}

bool fits(const Argument& argument, abi::Parameter p) {
    if (p.kind() == Kind::unsupported) return false;
    if (argument.kind == Argument::Kind::absent) return p.kind() != Kind::scalar;
    if (argument.kind != Argument::Kind::tensor)
        return p.kind() == Kind::scalar &&
               (argument.kind != Argument::Kind::real || p.number() >= Number::floating);
    if (p.kind() == Kind::scalar || !fits(DType::of(argument.view->dtype), p)) return false;
    if (p.kind() == Kind::tensor) return argument.view->rank == p.rank();
    return p.kind() == Kind::pointer || argument.offsets;
}

bool suits(const Argument& argument, abi::Parameter p) {
    return fits(argument, p) &&
           !(p.is_const() && (argument.role == Role::result || argument.role == Role::scratch));
}

std::string why_unsuited(const Argument& argument, abi::Parameter p) {
    return fits(argument, p) ? " and const, so the result could never be written"
                             : ", which does not fit " + argument_name(argument);
}

// False if the value is too large for the parameter. The machine is little-endian.
bool store_scalar(const Argument& argument, abi::Parameter p, int64_t* slot) {
    if (p.number() < Number::floating) {
        const int64_t value = *slot = argument.integer;
        if (p.number() == Number::boolean) return value == 0 || value == 1;
        if (p.number() == Number::unsigned_int)
            return value >= 0 && (p.bytes() == 8 || !(value >> 8 * p.bytes()));
        const int64_t high = value >> (8 * p.bytes() - 1);
        return high == 0 || high == -1;
    }
    const double value = argument.kind == Argument::Kind::real ? argument.real : double(argument.integer);
    if (p.bytes() == 8) return std::memcpy(slot, &value, 8), true;
    if (p.bytes() == 4) {
        const float narrow = value;
        std::memcpy(slot, &narrow, 4);
        return std::isinf(narrow) == std::isinf(value);
    }
    const bool bfloat = p.number() == Number::bfloat;
    *slot = to_16_bits(value, bfloat ? 7 : 10);
    return ((*slot & 0x7fff) == (bfloat ? 0x7f80 : 0x7c00)) == std::isinf(value);
}

int words_of(abi::Parameter p) {
    if (p.kind() == Kind::tensor) return 1 + 2 * std::max(p.rank(), 1);
    return p.kind() == Kind::ragged ? 4 : 1;
}

// Fills an ow::Tensor, an ow::Ragged or a pointer.
void store_tensor(const Argument& argument, abi::Parameter p, int64_t* slot) {
    const View& view = *argument.view;
    slot[0] = reinterpret_cast<int64_t>(view.data);
    if (p.kind() == Kind::tensor) {
        std::copy_n(view.sizes, view.rank, slot + 1);
        std::copy_n(view.strides, view.rank, slot + 1 + view.rank);
    } else if (p.kind() == Kind::ragged) {
        slot[1] = reinterpret_cast<int64_t>(argument.offsets->data);
        slot[2] = argument.offsets->numel - 1;
        slot[3] = 1;
        for (int64_t d = 1; d < view.rank; ++d) slot[3] *= view.sizes[d];
    }
}

// False for an empty grid. The limits are those of every GPU since sm_30; the CPU keeps to them too.
bool check_geometry(const std::string& name, const Geometry& g) {
    constexpr int64_t max_grid[] = {2147483647, 65535, 65535}, max_block[] = {1024, 1024, 64};
    bool empty = false;
    for (int d = 0; d < 3; ++d) {
        if (g.grid[d] < 0 || g.grid[d] > max_grid[d])
            fail(Fault::value, name, ": the grid is ", triple(g.grid), "; each size must be between 0 and ",
                 triple(max_grid));
        empty |= g.grid[d] == 0;
    }
    if (empty) return false;
    for (int d = 0; d < 3; ++d)
        if (g.block[d] < 1 || g.block[d] > max_block[d] ||
            (d == 2 && g.block[0] * g.block[1] * g.block[2] > 1024))
            fail(Fault::value, name, ": the block is ", triple(g.block), " and the grid ", triple(g.grid),
                 "; a block holds 1 to 1024 threads in all, at most 64 along z",
                 g.grid[0] > 1 && g.grid[0] <= 1024 ? ". Are grid and block swapped?" : "");
    if (g.shared < 0)
        fail(Fault::value, name, ": shared memory is ", g.shared, " bytes; it cannot be negative");
    if (g.cluster < 1 || g.cluster > 16 || g.grid[0] % g.cluster)
        fail(Fault::value, name,
             ": a cluster is 1 to 16 blocks and divides the grid along x; got a cluster of ", g.cluster,
             " and the grid ", triple(g.grid));
    return true;
}

}  // namespace

std::string triple(const int64_t* v) { return join("(", v[0], ", ", v[1], ", ", v[2], ")"); }

int mode_key() { return mode.load(std::memory_order_relaxed); }

Mode current_mode() { return Mode(mode_key() % 4); }

void set_mode(int key) { mode = key; }

void check_parameter(const std::string& about, abi::Parameter p, const Argument* argument) {
    if (argument ? !suits(*argument, p) : p.kind() == Kind::unsupported)
        fail(Fault::signature, about, " is ", type_name(p), argument ? why_unsuited(*argument, p) : "");
}

std::string Kernel::parameter_name(int index, const Argument& argument) const {
    if (argument.name) return join("'", argument.name, "'");
    if (parameter_names.empty() || parameter_names[index].empty()) return join("number ", index + 1);
    return join("'", parameter_names[index], "'");
}

void Kernel::launch(const Geometry& geometry, int device, const Argument* arguments, int count,
                    Fault misfit) {
    Packed packed;
    pack(arguments, count, misfit, packed);
    if (current_mode() == Mode::checked) ++checked_launches;
    if (!has_grid || check_geometry(name, geometry)) run({geometry, device, arguments, packed.slots});
}

void Kernel::try_out(const Geometry& geometry, const Argument* arguments, int count, Fault misfit) const {
    Packed packed;
    pack(arguments, count, misfit, packed);
    if (has_grid) check_geometry(name, geometry);
}

void Kernel::pack(const Argument* arguments, int count, Fault misfit, Packed& packed) const {
    if (size_t(count) != parameters.size())
        fail(misfit, name, ": expected ", parameters.size(), " arguments, got ", count);
    auto& [storage, slots] = packed;
    int64_t* slot = storage;
    for (int i = 0; i < count; slot += words_of(parameters[i++])) {
        const abi::Parameter p = parameters[i];
        const Argument& argument = arguments[i];
        const auto refuse = [&](Fault fault, const auto&... why) {
            fail(fault, name, ": parameter ", parameter_name(i, argument), " is ", type_name(p), why...);
        };
        if (slot + words_of(p) > std::end(storage))
            fail(misfit, name, ": its parameters take more than ", max_parameter_bytes, " bytes");
        if (!suits(argument, p)) refuse(misfit, why_unsuited(argument, p));
        slots[i] = slot;
        if (argument.kind == Argument::Kind::absent) {
            std::fill_n(slot, words_of(p), 0);
        } else if (argument.kind == Argument::Kind::tensor) {
            const View& view = *argument.view;
            if (p.kind() != Kind::tensor && !view.is_contiguous())
                refuse(Fault::value,
                       ", which needs a contiguous tensor; pass .contiguous(), or take an ow::Tensor");
            if (reinterpret_cast<uintptr_t>(view.data) & (p.alignment() - 1))
                refuse(Fault::value, " aligned to ", p.alignment(), " bytes, and the tensor's data is not");
            store_tensor(argument, p, slot);
        } else if (!store_scalar(argument, p, slot)) {
            refuse(Fault::value, ", which cannot hold ",
                   argument.kind == Argument::Kind::real ? join(argument.real) : join(argument.integer),
                   "; give it a wider type, such as ", p.number() < Number::floating ? "int64_t" : "double");
        }
    }
}

}  // namespace ow
