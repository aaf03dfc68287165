// Repeats a record for one call.
#include "core/call.h"

namespace ow {

class OpCall::Replay {
  public:
    Replay(OpCall& call, const Record& record) : call_(call), record_(record), scratch_(record.scratch) {
        for (int i = 0; call.lists_ && i < call.plan_.arguments; ++i)
            for (const View& view : call.lists_[i].views) listed_.push_back(view.data);
    }
    Replay(const Replay&) = delete;
    ~Replay() {
        for (const Scratch& scratch : scratch_)
            if (scratch.handle) framework.release(scratch.handle);
    }

    void take(const Step& step) {
        switch (step.kind) {
            case Step::Kind::allocate:
                return allocate(step.windows[0]);
            case Step::Kind::release:
                return framework.release(std::exchange(scratch(step.windows[0]).handle, nullptr));
            case Step::Kind::fill:
                return call_.fill(view(step.windows[0]), step.value);
            case Step::Kind::copy:
                return copy(step.windows[0].buffer, step.windows[1]);
            case Step::Kind::launch:
                return launch(step);
        }
    }

  private:
    struct Scratch {
        TensorHandle handle;
        char* data;
    };

    Scratch& scratch(const Window& window) { return scratch_[window.buffer - call_.count_]; }

    View view(const Window& w) {
        char* data = nullptr;
        if (w.buffer < -1) data = listed_[-2 - w.buffer] + w.offset;
        if (w.buffer >= 0)
            data = (w.buffer < call_.count_ ? call_.views_[w.buffer].data : scratch(w).data) + w.offset;
        return {data,    w.sizes.data(), w.strides.data(), int64_t(w.sizes.size()),
                w.numel, w.dtype,        call_.device_};
    }

    void allocate(const Window& window) {
        const TensorHandle fresh =
            call_.allocate_or_throw(window.sizes.data(), window.sizes.size(), window.dtype);
        if (window.buffer < call_.count_)
            call_.keep_fresh(window.buffer, fresh);
        else
            scratch(window) = {fresh, framework.view(fresh).data};
    }

    void copy(int result, const Window& from) {
        const std::unique_ptr<OpaqueTensor, void (*)(TensorHandle)> source(framework.borrow(view(from)),
                                                                           framework.release);
        call_.copy(result, call_.handles_[result], source.get());
    }

    void launch(const Step& step) {
        Argument arguments[max_parameters];
        View few[2 * max_parameters];
        std::vector<View> many(step.windows.size() > std::size(few) ? step.windows.size() : 0);
        View* next = many.empty() ? few : many.data();
        int count = 0;
        for (const Window& window : step.windows) next[count++] = view(window);
        count = 0;
        call_.drawn_.reset();  // each launch has a stream of its own
        for (const auto& [kind, number, windows, bytes] : step.operands) {
            arguments[count++] =
                kind == Argument::Kind::random
                    ? call_.draw()
                    : Argument{kind,
                               Role::unknown,
                               nullptr,
                               windows ? next : nullptr,
                               kind == Argument::Kind::tensor && windows > 1 ? next + 1 : nullptr,
                               number.integer,
                               number.real,
                               bytes.empty() ? nullptr : reinterpret_cast<const char*>(bytes.data())};
            next += windows;
        }
        record_.kernels[step.kernel]->launch(step.geometry, call_.device_, arguments, count, Fault::type);
    }

    OpCall& call_;
    const Record& record_;
    std::vector<Scratch> scratch_;
    std::vector<char*> listed_;
};

void OpCall::replay(const Record& record) {
    check_memory();
    for (int i = 0; i < plan_.arguments; ++i) {
        if (handles_[i]) dense(i);
        if (lists_) make_list_dense(i);
    }
    Replay replay(*this, record);
    for (const Step& step : record.steps) replay.take(step);
    write_back();
}

// The slots hold every dimension, dtype and scalar, a float by its bits.
void OpCall::write_key(Key& key, int64_t settings) const {
    uint64_t present = none_;  // starts with the bits of the scalars that are None
    for (int i = 0; i < plan_.arguments; ++i) present |= uint64_t(handles_[i] != nullptr) << i;
    for (const int64_t word :
         {int64_t(device_), int64_t(mode_key()), choices_generation.load(), settings, int64_t(present)})
        key.add(word);
    for (int slot = 0; slot < plan_.slots - plan_.found; ++slot) key.add(slots_[slot].integer);
    key.add(ellipsis_rank_);
    for (int d = 0; d < ellipsis_rank_; ++d) key.add(ellipsis_[d]);
    for (int i = 0; lists_ && i < plan_.arguments; ++i) {
        for (const View& view : lists_[i].views) {
            key.add(view.rank);
            for (int d = 0; d < view.rank; ++d) key.add(view.sizes[d]);
        }
    }
}

}  // namespace ow
