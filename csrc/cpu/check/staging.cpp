#include "cpu/check/staging.h"

#include <algorithm>
#include <cstring>

#include "core/framework.h"
#include "cpu/check/arena.h"

namespace ow::cpu {

// One tensor of the call.
struct Staging::Piece {
    std::string name;
    const View* view;
    char** parameter;
    Region::Kind kind;
    std::string why_read_only;
    bool is_scratch;
    bool is_strided;  // and passed as a bare pointer, so accesses to its gaps must be checked here

    char* end() const { return view->data + view->span_bytes(); }
};

namespace {

// Empty if the kernel may write to it.
std::string why_read_only(const Argument& argument, abi::Parameter parameter) {
    if (argument.role == Role::input) return "an input; mark it with ! in the signature to write it in place";
    if (argument.role != Role::unknown) return {};
    for (const Protected& input : protected_inputs())
        if (input.start <= argument.view->data && argument.view->data < input.end)
            return join("the op's input '", input.name,
                        "'; mark it with ! in the signature to write it in place");
    return parameter.is_const() ? "const" : "";
}

uint8_t* unwritten_marks(const char* start, size_t bytes) {
    const auto found = unwritten_storages().lower_bound(start);
    if (found == unwritten_storages().end()) return nullptr;
    const size_t offset = start - found->first;
    return offset + bytes <= found->second.bytes ? found->second.marks + offset : nullptr;
}

void transfer(void* to, const void* from, size_t bytes, int device) {
    if (bytes && device != host_device) return framework.transfer(to, from, bytes, device);
    std::memcpy(to, from, bytes);
}

// Clears the marks of a view's elements, from this dimension inwards.
void clear_elements(const View& view, int64_t dimension, std::vector<bool>::iterator first) {
    const int size = DType::of(view.dtype).element_size();
    if (dimension == view.rank) return void(std::fill_n(first, size, false));
    const int64_t step = view.strides[dimension] * size;
    for (int64_t i = 0; i < view.sizes[dimension] && (step || !i); ++i)
        clear_elements(view, dimension + 1, first + i * step);
}

std::string index_name(size_t flat, const std::vector<int64_t>& sizes) {
    std::string text;
    for (auto size = sizes.rbegin(); size != sizes.rend(); flat /= *size++)
        text = join(flat % *size, text.empty() ? "" : ", ", text);
    return "[" + text + "]";
}

}  // namespace

std::vector<Protected>& protected_inputs() {
    thread_local std::vector<Protected> inputs;
    return inputs;
}

UnwrittenStorages& unwritten_storages() {
    thread_local UnwrittenStorages storages;
    return storages;
}

Staging::Staging(const Kernel& kernel, const Call& call) {
    using Kind = Region::Kind;
    std::vector<Piece> pieces;
    std::vector<std::pair<std::string, char**>> lists;
    for (size_t i = 0; i < kernel.parameters.size(); ++i) {
        const Argument& argument = call.arguments[i];
        const abi::Parameter parameter = kernel.parameters[i];
        const bool is_list = argument.kind == Argument::Kind::list;
        if (argument.kind == Argument::Kind::absent ? parameter.kind() == abi::Kind::optional
                                                    : !argument.view && !is_list)
            continue;
        const std::string name = kernel.parameter_name(i, argument);
        char** slot = static_cast<char**>(call.values[i]);
        if (is_list) {
            add_list(name, argument, parameter, slot, pieces);
            lists.emplace_back(name, slot);
        } else if (*slot) {
            const std::string why = why_read_only(argument, parameter);
            const bool is_scratch = argument.role == Role::scratch;
            const Kind kind = !why.empty()                                  ? Kind::read_only
                              : is_scratch || argument.role == Role::result ? Kind::result
                                                                            : Kind::writable;
            const bool is_strided = parameter.kind() == abi::Kind::pointer && !argument.view->is_contiguous();
            pieces.push_back({name, argument.view, slot, kind, why, is_scratch, is_strided});
        } else {
            null_arguments += join(null_arguments.empty() ? "" : ", ", name,
                                   argument.kind == Argument::Kind::absent ? " is None" : " is empty");
        }
        if (parameter.kind() == abi::Kind::ragged && slot[1])
            pieces.push_back(
                {"the offsets of " + name, argument.offsets, slot + 1, Kind::read_only, "const"});
    }

    if (const size_t most = pieces.size() + 2 * lists.size(); most > arena::first_allocation_slot)
        spacing_ =
            (size_t(1) << (arena::slot_bits - 1)) / (most / arena::first_allocation_slot + 1) & -arena::page;

    // Tensors that overlap share one copy, unless all of them are read-only.
    std::stable_sort(pieces.begin(), pieces.end(),
                     [](auto& a, auto& b) { return a.view->data < b.view->data; });
    for (auto first = pieces.begin(), last = first; first != pieces.end(); first = last) {
        const char* end = first->end();
        for (++last; last != pieces.end() && last->view->data < end; ++last)
            end = std::max<const char*>(end, last->end());
        if (std::any_of(first, last, [](const Piece& piece) { return piece.kind != Kind::read_only; }))
            add({first, last});
        else
            std::for_each(first, last, [&](const Piece& piece) { add({piece}); });
    }
    for (const auto& [name, slot] : lists) add_tables(name, slot);
}

void Staging::add_list(const std::string& name, const Argument& list, abi::Parameter parameter, char** slot,
                       std::vector<Piece>& pieces) const {
    char** const addresses = reinterpret_cast<char**>(*slot);
    for (int64_t k = 0; k < list.integer; ++k) {
        Argument tensor = list;
        tensor.view += k;
        const std::string why = why_read_only(tensor, parameter);
        const Region::Kind kind = why.empty() ? Region::Kind::writable : Region::Kind::read_only;
        if (addresses[k])
            pieces.push_back({join("tensor ", k, " of ", name), tensor.view, addresses + k, kind, why});
    }
}

// Stages a list's own tables. Call it once the table of addresses points at the copies.
void Staging::add_tables(const std::string& name, char** slot) {
    for (const int table : {0, 1}) {
        const int64_t count = reinterpret_cast<TensorList<char>*>(slot)->size() + table, step = 1;
        const View view{slot[table], &count, &step, 1, count, dtype_code::Long, host_device};
        add({{(table ? "the offsets of " : "the list ") + name, &view, slot + table, Region::Kind::read_only,
              "const"}});
    }
}

Region* Staging::nearest(size_t slot, const void* address) const {
    if (slot >= copies_.size()) return nullptr;
    const int64_t last = (copies_.size() - 1 - slot) / arena::first_allocation_slot;
    const int64_t place =
        (static_cast<const char*>(address) - arena::origin(slot) + int64_t(spacing_ / 2)) / int64_t(spacing_);
    return region(slot + arena::first_allocation_slot * std::clamp<int64_t>(place, 0, last));
}

void Staging::add(const std::vector<Piece>& overlapping) {
    const Piece& first = overlapping.front();
    char* const original = first.view->data;
    std::string name = first.name;
    Region::Kind kind = first.kind;
    size_t bytes = 0;
    for (const Piece& piece : overlapping) {
        bytes = std::max<size_t>(bytes, piece.end() - original);
        if (piece.name != first.name) name += join(" (overlapping ", piece.name, ")");
        if (piece.kind != kind) kind = Region::Kind::writable;
    }
    const size_t slot = copies_.size() % arena::first_allocation_slot,
                 place = copies_.size() / arena::first_allocation_slot;
    if ((place || spacing_) && bytes + arena::page > spacing_ / 2)
        fail(Fault::memory, "checked mode has no room for ", name,
             " among so many tensors; check fewer at once");
    char* const start = arena::origin(slot) + place * spacing_ + reinterpret_cast<uintptr_t>(original) % 256;
    arena::commit(start, bytes);
    Copy& copy = *copies_.emplace_back(new Copy{
        Region(kind, name, start, bytes, DType::of(first.view->dtype).element_size()),
        original,
        {first.view->sizes, first.view->sizes + first.view->rank},
        first.is_scratch,
        first.view->device,
    });
    copy.region.note = kind == Region::Kind::result ? ". Pre-fill the result with = 0 in the signature"
                                                    : first.why_read_only;
    if (first.is_scratch) copy.region.note = ". Pre-fill it with = 0 in scratch=";
    copy.region.space = Region::Space::unknown;
    if (kind == Region::Kind::result) {
        copy.region.start_unwritten();
    } else {
        transfer(start, original, bytes, copy.device);
        copy.region.unwritten = unwritten_marks(original, bytes);
    }
    for (const Piece& piece : overlapping) *piece.parameter = start + (piece.view->data - original);

    if (std::none_of(overlapping.begin(), overlapping.end(), [](auto& piece) { return piece.is_strided; }))
        return;
    copy.region.gaps.assign(bytes, true);
    for (const Piece& piece : overlapping) {
        const auto marks = copy.region.gaps.begin() + (piece.view->data - original);
        if (piece.is_strided)
            clear_elements(*piece.view, 0, marks);
        else
            std::fill_n(marks, piece.view->span_bytes(), false);
    }
}

Staging::Copy::~Copy() { arena::release(region.start, region.bytes); }

void Staging::find_unwritten(Findings& findings) const {
    for (const auto& copy : copies_) {
        const Region& region = copy->region;
        if (region.kind != Region::Kind::result || copy->is_scratch) continue;
        size_t count = 0, first = 0;
        for (size_t offset = 0; offset < region.bytes; offset += region.element_bytes)
            if (region.is_unwritten(region.start + offset, region.element_bytes) && !count++)
                first = offset / region.element_bytes;
        if (count)
            findings.add_named(
                "unwritten " + region.name,
                {join("nobody wrote ", count, " of the ", region.size_name(), " of the result ", region.name,
                      "; the first is element ", first, ", at ", index_name(first, copy->sizes),
                      ". Make the launch and the kernel's guards cover the result; or, if zeros "
                      "are meant there, write = 0 after it in the signature")});
    }
}

void Staging::copy_back() const {
    for (const auto& copy : copies_)
        if (copy->region.kind != Region::Kind::read_only)
            transfer(copy->original, copy->region.start, copy->region.bytes, copy->device);
}

}  // namespace ow::cpu
