#include "core/call.h"

#include <sys/mman.h>

namespace ow {
namespace {

constexpr int emulated_multiprocessors = 4;  // as ow.device_info has it

// A large result comes straight from the system, and its page faults would cost more than most kernels do.
void prefer_huge_pages(const View& result) {
    constexpr uintptr_t least = 32 << 20, page = 2 << 20;
    const uintptr_t bytes = result.numel * DType::of(result.dtype).element_size();
    if (bytes < least) return;
    const uintptr_t start = reinterpret_cast<uintptr_t>(result.data), skip = -start % page;
    madvise(result.data + skip, (bytes - skip) / page * page, MADV_HUGEPAGE);
}

Argument number(Value value) {
    Argument scalar{value.kind == Value::Kind::real ? Argument::Kind::real : Argument::Kind::integer};
    scalar.integer = value.integer;
    scalar.real = value.as_real();
    return scalar;
}

}  // namespace

OpCall::~OpCall() {
    for (int i = 0; i < count_; ++i) {
        if (originals_[i]) framework.release(std::exchange(handles_[i], originals_[i]));
        if (handles_[i] && owned_ >> i & 1) framework.release(handles_[i]);
    }
    for (const ListCopy& list_copy : list_copies_) framework.release(list_copy.handle);
}

void OpCall::give(int i, TensorHandle tensor) {
    owned_ |= uint64_t(1) << i;
    set_tensor(i, tensor);
}

void OpCall::explain() const {
    plan_.owner->explain(*this);
    fail(Fault::runtime, plan_.name, ": the arguments do not fit, or the results could not be allocated");
}

void OpCall::copy_what_is_overwritten() {
    for (int i = 0; i < plan_.arguments; ++i)
        if (is_overwritten(i)) swap_for_copy(i);
}

void OpCall::choose_tuned() {
    const std::optional<int64_t> settings = framework.settings();
    int64_t key[4 + max_slots], *end = key;
    for (const int64_t word :
         {int64_t(device_), int64_t(mode_key()), choices_generation.load(), settings.value_or(0)})
        *end++ = word;
    for (const Expression& part : plan_.tuned_key)
        *end++ = part.slot() >= 0 ? slots_[part.slot()].integer : part.size(slots_);
    Value* slot = slots_ + plan_.tuned_slot;
    if (plan_.choices.find(key, end, slot)) return;
    check_memory();
    Choice chosen = plan_.owner->choose(*this);
    for (const int64_t value : chosen.values) *slot++ = Value::of(value);
    if (chosen.lasts && settings) plan_.choices.add(key, end, std::move(chosen.values));
}

void OpCall::count_multiprocessors() {
    if (plan_.multiprocessors_slot < 0) return;
    const bool is_emulated = device_ == host_device || current_mode() == Mode::checked;
    slots_[plan_.multiprocessors_slot] =
        Value::of(is_emulated ? emulated_multiprocessors : framework.multiprocessors(device_));
}

void OpCall::run() {
    check_memory();
    choose();
    const Variant& variant = plan_.variant(device_, slots_);
    count_multiprocessors();
    for (int i = plan_.arguments; i < count_; ++i) {
        int64_t sizes[max_rank];
        const int rank = shape(i, sizes);
        const TensorHandle fresh = rank < 0 ? nullptr : allocate(sizes, rank, dtype(i));
        if (!fresh) explain();
        keep_fresh(i, fresh);
        if (plan_.items[i].role == Role::filled) fill(views_[i], plan_.items[i].fill);
    }
    Geometry geometry;
    if (variant.kernel->has_grid && !measure(geometry)) explain();

    Argument arguments[max_parameters];
    const int parameters = variant.sources.size();
    for (int p = 0; p < parameters; ++p) arguments[p] = argument(variant, p);
    for (int p = 0; p < parameters; ++p)  // now that any copies are made
        if (const Source& source = variant.sources[p]; source.kind == Source::Kind::stride)
            arguments[p] = stride(source.index, source.axes);
    try {
        variant.kernel->launch(geometry, device_, arguments, parameters, Fault::signature);
    } catch (const Error& error) {
        // The user may never have seen the launch, and it is often the cause.
        if (error.fault() != Fault::kernel || !variant.kernel->has_grid) throw;
        fail(Fault::kernel, error.what(), "\nThe launch had the grid ", triple(geometry.grid), ", the block ",
             triple(geometry.block), " and ", geometry.shared,
             " bytes of dynamic shared memory; threads=, grid=, block= and shared= set them.");
    }
    write_back();
}

TensorHandle OpCall::allocate(const int64_t* sizes, int rank, int32_t dtype) const {
    int64_t strides[max_rank], stride = 1;
    for (int d = rank; d-- > 0;) {
        strides[d] = stride;
        if (__builtin_mul_overflow(stride, std::max<int64_t>(sizes[d], 1), &stride)) return nullptr;
    }
    return framework.allocate({nullptr, sizes, strides, rank, 0, dtype, device_});
}

TensorHandle OpCall::allocate_or_throw(const int64_t* sizes, int rank, int32_t dtype) const {
    if (const TensorHandle fresh = allocate(sizes, rank, dtype)) return fresh;
    int64_t bytes = DType::of(dtype).element_size();
    for (int d = 0; d < rank; ++d) bytes *= sizes[d];
    plan_.owner->explain_allocation(bytes, device_);
    fail(Fault::memory, plan_.name, ": ", device_name(device_), " has no room for ", bytes, " bytes");
}

void OpCall::keep_fresh(int i, TensorHandle tensor) {
    give(i, tensor);
    if (device_ == host_device) prefer_huge_pages(views_[i]);
}

void OpCall::fill(const View& view, Fill value) const {
    if (view.numel && !framework.fill(view, Element::of(view.dtype, value.real, value.integer)))
        fail(Fault::runtime, plan_.name, ": a tensor on ", device_name(device_), " could not be filled");
}

bool OpCall::measure(Geometry& geometry) const {
    int64_t least = geometry.shared = plan_.geometry[6].size(slots_);
    least = std::min(least, geometry.cluster = plan_.geometry[7].size(slots_));
    geometry.cooperative = plan_.geometry[8].size(slots_);
    for (int d = 0; d < 3; ++d) {
        geometry.grid[d] = plan_.geometry[d].size(slots_);
        geometry.block[d] = plan_.geometry[3 + d].size(slots_);
        least = std::min({least, geometry.grid[d], geometry.block[d]});
    }
    return least >= 0;
}

Argument OpCall::argument(const Variant& variant, int parameter) {
    const auto [source, i, axes] = variant.sources[parameter];
    if (source == Source::Kind::slot) return number(slots_[i]);
    if (source != Source::Kind::item) return {Argument::Kind::blank};
    if (!handles_[i]) return other_argument(i);
    const Item& item = plan_.items[i];
    const abi::Parameter p = variant.kernel->parameters[parameter];
    const bool is_strided =
        axes && p.kind() == abi::Kind::pointer && views_[i].is_dense_but_for(axes, p.alignment());
    Argument tensor{
        Argument::Kind::tensor, item.role, plan_.names[i].c_str(),
        p.kind() == abi::Kind::tensor || is_strided ? views_ + i : dense(i),
        p.kind() == abi::Kind::ragged && item.kind == Item::Kind::ragged ? dense(item.offsets) : nullptr};
    tensor.is_strided = is_strided;
    return tensor;
}

// For an item that is not a tensor which was given.
Argument OpCall::other_argument(int i) {
    const Item& item = plan_.items[i];
    Argument argument{Argument::Kind::absent};
    if (item.kind == Item::Kind::generator) {
        argument = draw();
    } else if (item.kind == Item::Kind::list) {
        make_list_dense(i);
        argument.kind = Argument::Kind::list;
        argument.view = lists_[i].views.data();
        argument.integer = lists_[i].views.size();
    } else if (item.is_scalar() && !is_none(i)) {
        argument = number(scalar(i));
    }
    argument.role = item.role;
    argument.name = plan_.names[i].c_str();
    return argument;
}

Argument OpCall::draw() {
    if (!drawn_) drawn_ = std::make_unique<Drawn>(plan_.owner->draw(generator_, device_));
    return {Argument::Kind::random,
            Role::input,
            nullptr,
            drawn_->memory ? &drawn_->view : nullptr,
            nullptr,
            drawn_->key};
}

Argument OpCall::stride(int i, int axis) const {
    if (handles_[i] && axis >= views_[i].rank)
        fail(Fault::value, plan_.name, ": the kernel takes ", plan_.names[i], "_stride", axis, ", but '",
             plan_.names[i], "' has ", views_[i].rank, views_[i].rank == 1 ? " dimension" : " dimensions");
    return number(Value::of(handles_[i] ? views_[i].strides[axis] : 0));
}

void OpCall::make_list_dense(int i) {
    List& list = lists_[i];
    for (int k = 0; k < int(list.views.size()); ++k) {
        View& view = list.views[k];
        if (view.is_dense()) continue;
        const TensorHandle fresh = allocate_or_throw(view.sizes, view.rank, view.dtype);
        list_copies_.push_back({i, k, fresh});
        copy(i, fresh, list.handles[k]);
        view = framework.view(fresh);
    }
}

// Swaps in a contiguous, 16-byte-aligned copy, if the tensor is not that already.
const View* OpCall::dense(int i) {
    if (views_[i].is_dense()) return views_ + i;
    if (plan_.reports_copies.load(std::memory_order_relaxed) && !plan_.owner->report_copy(*this, i))
        plan_.reports_copies = false;
    swap_for_copy(i);
    return views_ + i;
}

void OpCall::swap_for_copy(int i) {
    const TensorHandle fresh = allocate_or_throw(views_[i].sizes, views_[i].rank, views_[i].dtype);
    originals_[i] = std::exchange(handles_[i], fresh);
    copy(i, fresh, originals_[i]);
    views_[i] = framework.view(fresh);
}

void OpCall::copy(int i, TensorHandle to, TensorHandle from) const {
    if (!from || !framework.copy(to, from))
        fail(Fault::runtime, plan_.name, ": '", plan_.names[i], "' could not be copied");
}

void OpCall::write_back() const {
    for (int i = 0; i < plan_.arguments; ++i)
        if (originals_[i] && is_written(i)) copy(i, originals_[i], handles_[i]);
    for (const auto [i, k, handle] : list_copies_)
        if (plan_.items[i].role == Role::in_place) copy(i, lists_[i].handles[k], handle);
}

}  // namespace ow
