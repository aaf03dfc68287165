// From arguments to a kernel's parameters, the same way for every back end.
#include "core/kernel.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "core/tables.h"
#include "opweld/tensor_map.h"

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
    if (p.number() >= Number::e4m3) name = p.number() == Number::e4m3 ? "__nv_fp8_e4m3" : "__nv_fp8_e5m2";
    if (p.number() == Number::floating)
        name = p.bytes() == 2 ? "__half" : p.bytes() == 4 ? "float" : "double";
    if (is_integer(p.number()))
        name = join(p.number() == Number::signed_int ? "int" : "uint", 8 * p.bytes(), "_t");
    if (p.kind() == Kind::pointer) return "a pointer to " + name;
    if (p.kind() == Kind::tensor) return join("ow::Tensor<", name, ", ", p.rank(), ">");
    if (p.kind() == Kind::ragged) return join("ow::Ragged<", name, ">");
    if (p.kind() == Kind::list) return join("ow::TensorList<", name, ">");
    if (p.kind() == Kind::optional) return join("ow::Optional<", name, ">");
    if (p.kind() == Kind::random) return "ow::Random";
    if (p.kind() == Kind::tensor_map) return "a CUtensorMap";
    if (p.kind() == Kind::structure) return join("a struct of ", p.size(), " bytes");
    return name;
}

std::string argument_name(const Argument& argument) {
    if (argument.kind == Argument::Kind::absent) return "None";
    if (argument.kind == Argument::Kind::integer) return "an int";
    if (argument.kind == Argument::Kind::real) return "a float";
    if (argument.kind == Argument::Kind::boolean) return "a bool";
    if (argument.kind == Argument::Kind::random) return "a Generator";
    if (argument.kind == Argument::Kind::bytes) return join("a struct of ", argument.integer, " bytes");
    if (argument.kind == Argument::Kind::blank) return "a struct";
    if (argument.bytes) return "a tensor map";
    if (argument.kind == Argument::Kind::list && !argument.integer) return "a list";
    const char* dtype = DType::of(argument.view->dtype).name;
    if (argument.kind == Argument::Kind::list)
        return join("a list of ", dtype ? dtype : "unsupported dtype's", " tensors");
    return join(argument.offsets ? "a ragged " : "a ", argument.view->rank + bool(argument.offsets), "-D ",
                dtype ? dtype : "unsupported dtype's", " tensor");
}

// uint4, int4 and uint2.
bool is_raw_vector(abi::Parameter p) {
    return p.kind() == Kind::pointer && is_integer(p.number()) && p.bytes() == 4 &&
           (p.alignment() == 16 || (p.alignment() == 8 && p.number() == Number::unsigned_int));
}

// Integers fit by width, whatever their sign. An unsigned char is also __nv_fp8_storage_t.
bool fits(const DType& dtype, abi::Parameter p) {
    if (!dtype.name || (dtype.lanes > 1 && p.kind() != Kind::pointer)) return false;
    if (p.number() == Number::any) return true;
    const bool integers =
        is_integer(p.number()) && (is_integer(dtype.number) || dtype.number == Number::boolean);
    if (dtype.bytes == p.bytes() && (integers || dtype.number == p.number())) return true;
    return is_raw_vector(p) ||
           (dtype.number >= Number::e4m3 && p.number() == Number::unsigned_int && p.bytes() == 1);
}

bool is_number(abi::Parameter p) { return p.kind() == Kind::scalar || p.kind() == Kind::optional; }

bool tensor_fits(const Argument& argument, abi::Parameter p) {
    const View& view = *argument.view;
    if (argument.bytes) return p.kind() == Kind::tensor_map;
    if (p.kind() == Kind::random) return view.dtype == dtype_code::Long && view.rank == 0;
    const bool is_shaped = p.kind() == Kind::pointer || (p.kind() == Kind::tensor && view.rank == p.rank()) ||
                           (p.kind() == Kind::ragged && argument.offsets);
    return is_shaped && fits(DType::of(view.dtype), p);
}

bool fits(const Argument& argument, abi::Parameter p) {
    switch (argument.kind) {
        case Argument::Kind::tensor:
            return tensor_fits(argument, p);
        case Argument::Kind::integer:
            return is_number(p) || (p.kind() == Kind::random && argument.role == Role::unknown);
        case Argument::Kind::boolean:
            return is_number(p);
        case Argument::Kind::real:
            return is_number(p) && p.number() >= Number::floating;
        case Argument::Kind::absent:
            return p.kind() > Kind::scalar && p.kind() <= Kind::optional;
        case Argument::Kind::list:
            return p.kind() == Kind::list && (!argument.integer || fits(DType::of(argument.view->dtype), p));
        case Argument::Kind::random:
            return p.kind() == Kind::random;
        case Argument::Kind::bytes:
            return p.kind() == Kind::structure && p.size() == argument.integer;
        case Argument::Kind::blank:
            return true;
    }
    return false;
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
    const Narrowed narrow(value, p.number());
    *slot = narrow.bits;
    return !narrow.overflows;
}

int bytes_of(abi::Parameter p) {
    switch (p.kind()) {
        case Kind::unsupported:
            return 0;
        case Kind::scalar:
            return p.bytes();
        case Kind::tensor:
            return 8 + 16 * std::max(p.rank(), 1);
        case Kind::ragged:
            return sizeof(Ragged<char>);
        case Kind::list:
            return sizeof(TensorList<char>);
        case Kind::optional:
        case Kind::random:
            return 16;
        case Kind::tensor_map:
            return 128;
        case Kind::structure:
            return p.size();
        default:
            return 8;
    }
}

std::vector<abi::Parameter> without_offsets(std::vector<abi::Parameter> codes) {
    const auto is_offset = [](abi::Parameter p) { return p.kind() == Kind::field_offset; };
    codes.erase(std::remove_if(codes.begin(), codes.end(), is_offset), codes.end());
    return codes;
}

// Empty if each of its tensors can be passed as it is.
std::string why_list_is_unusable(const Argument& list, abi::Parameter p) {
    for (int64_t k = 0; k < list.integer; ++k) {
        if (list.view[k].dtype != list.view->dtype && !fits(DType::of(list.view[k].dtype), p))
            return join(", and its item ", k, " has another dtype");
        if (!list.view[k].is_contiguous())
            return join(", which needs contiguous tensors, and its item ", k, " is not");
    }
    return {};
}

// Fills an ow::Tensor, an ow::Ragged, an ow::Random, a tensor map or a pointer.
void store_tensor(const Argument& argument, abi::Parameter p, int64_t* slot) {
    const View& view = *argument.view;
    if (argument.bytes) std::memcpy(slot, argument.bytes, sizeof(abi::TensorMap));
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

bool is_within_limits(const Geometry& geometry) {
    try {
        return check_geometry({}, geometry), true;
    } catch (const Error&) {
        return false;
    }
}

int mode_key() { return mode.load(std::memory_order_relaxed); }

Mode current_mode() { return Mode(mode_key() % 4); }

void set_mode(int key) { mode = key; }

void check_parameter(const std::string& about, abi::Parameter p, const Argument* argument) {
    if (argument ? !suits(*argument, p) : p.kind() == Kind::unsupported)
        fail(Fault::signature, about, " is ", type_name(p), argument ? why_unsuited(*argument, p) : "");
}

Kernel::Kernel(std::string name, const std::vector<abi::Parameter>& codes, bool has_grid)
    : name(std::move(name)), codes(codes), parameters(without_offsets(codes)), has_grid(has_grid) {
    int start = 0;  // of the last parameter that is no field
    for (size_t i = 0; i < codes.size(); ++i) {
        const bool is_field = codes[i].kind() == Kind::field_offset;
        const int offset = is_field ? codes[i++].size() : 0, bytes = bytes_of(codes[i]);
        const Kind kind = codes[i].kind();
        if (!is_field) {
            const bool may_be_wide = kind == Kind::structure || kind == Kind::tensor_map;
            const int alignment = may_be_wide ? std::clamp(bytes & -bytes, 8, 128) : 8;
            start = (bytes_ + alignment - 1) & -alignment;
            bytes_ = start + std::max(bytes, 8);
        }
        places_.push_back({start + offset, bytes, is_field});
        needs_spreading_ |= kind == Kind::structure || kind == Kind::random;
        needs_tables_ |= kind == Kind::list || kind == Kind::tensor_map;
    }
}

std::string Kernel::parameter_name(int index, const Argument& argument) const {
    if (argument.name) return join("'", argument.name, "'");
    if (parameter_names.empty() || parameter_names[index].empty()) return join("number ", index + 1);
    return join("'", parameter_names[index], "'");
}

void Kernel::launch(const Geometry& geometry, int device, const Argument* arguments, int count,
                    Fault mismatch) {
    Packed packed;
    pack(arguments, count, mismatch, packed);
    if (current_mode() == Mode::checked) ++checked_launches;
    if (has_grid && !check_geometry(name, geometry)) return;
    const Call call{geometry, device, arguments, packed.parameters, packed.values};
    needs_tables_ ? run_with_tables(call) : run(call);
}

void Kernel::run_with_tables(const Call& call) {
    const Tables tables(*this, call, is_for_a_gpu() ? call.device : host_device);
    run(call);
}

void Kernel::try_out(const Geometry& geometry, const Argument* arguments, int count, Fault mismatch) const {
    Packed packed;
    pack(arguments, count, mismatch, packed);
    if (has_grid) check_geometry(name, geometry);
}

// A module's kernel is told them by parameters that are named as an op's would be.
bool Kernel::is_told_strides(int index, const Argument& argument) const {
    if (argument.is_strided || argument.bytes) return true;
    if (argument.role != Role::unknown || parameter_names.empty() ||
        parameters[index].kind() != Kind::pointer)
        return false;
    uint64_t named = 0;
    for (int d = 0; d < std::min<int64_t>(argument.view->rank, 64); ++d) {
        const std::string stride = parameter_names[index] + "_stride" + std::to_string(d);
        named |= uint64_t(std::count(parameter_names.begin(), parameter_names.end(), stride) > 0) << d;
    }
    return argument.view->is_dense_but_for(named, parameters[index].alignment());
}

void Kernel::pack(const Argument* arguments, int count, Fault mismatch, Packed& packed) const {
    if (size_t(count) != parameters.size())
        fail(mismatch, name, ": expected ", parameters.size(), " arguments, got ", count);
    if (bytes_ > max_parameter_bytes || count > max_parameters)
        fail(mismatch, name, ": its parameters take more than ", max_parameter_bytes, " bytes");
    void** next = packed.parameters;
    for (int i = 0; i < count; ++i) {
        const auto [offset, bytes, is_field] = places_[i];
        const abi::Parameter p = parameters[i];
        const Argument& argument = arguments[i];
        const auto refuse = [&](Fault fault, const auto&... why) {
            fail(fault, name, ": parameter ", parameter_name(i, argument), " is ", type_name(p), why...);
        };
        if (!suits(argument, p)) refuse(mismatch, why_unsuited(argument, p));
        int64_t* const slot = reinterpret_cast<int64_t*>(packed.storage + offset);
        packed.values[i] = slot;
        if (!is_field) *next++ = slot;
        int64_t number[2] = {0, 1};  // as an ow::Optional has it
        if (argument.kind == Argument::Kind::tensor) {
            const View& view = *argument.view;
            if (p.kind() != Kind::tensor && !view.is_contiguous() && !is_told_strides(i, argument))
                refuse(Fault::value,
                       ", which needs a contiguous tensor; pass .contiguous(), or take an ow::Tensor");
            if (reinterpret_cast<uintptr_t>(view.data) & (p.alignment() - 1))
                refuse(Fault::value, " aligned to ", p.alignment(), " bytes, and the tensor's data is not");
            store_tensor(argument, p, slot);
        } else if (argument.kind == Argument::Kind::absent || argument.kind == Argument::Kind::blank) {
            if (!is_field || argument.kind == Argument::Kind::absent) std::memset(slot, 0, bytes);
        } else if (!is_number(p)) {
            if (p.kind() == Kind::structure) std::memcpy(slot, argument.bytes, bytes);
            if (p.kind() == Kind::random) {
                slot[0] = argument.view ? reinterpret_cast<int64_t>(argument.view->data) : 0;
                slot[1] = argument.integer;
            }
            if (p.kind() != Kind::list) continue;
            if (const std::string why = why_list_is_unusable(argument, p); !why.empty())
                refuse(Fault::value, why);
        } else if (store_scalar(argument, p, number)) {
            is_field || bytes > 8 ? void(std::memcpy(slot, number, bytes)) : void(*slot = number[0]);
        } else {
            refuse(Fault::value, ", which cannot hold ",
                   argument.kind == Argument::Kind::real ? join(argument.real) : join(argument.integer),
                   "; give it a wider type, such as ", p.number() < Number::floating ? "int64_t" : "double");
        }
    }
}

}  // namespace ow
