// One call of an op: check, allocate, launch. The plan's owner is called only to build, to tune or to
// explain an error.
#pragma once

#include "core/match.h"
#include "core/record.h"

namespace ow {

// Set each argument, `match`, then `run` or `replay`.
class OpCall : public Match {
  public:
    explicit OpCall(Plan& plan) : Match(plan) { std::fill_n(originals_, count_, nullptr); }
    OpCall(const OpCall&) = delete;
    ~OpCall();

    using Match::set_list;
    using Match::set_none;
    using Match::set_scalar;
    void set_generator(void* generator) { generator_ = generator; }
    // The caller keeps the tensor. Null stands for an absent one.
    void lend(int i, TensorHandle tensor) { set_tensor(i, tensor); }
    // The call releases it.
    void give(int i, TensorHandle tensor);

    // Has the owner throw an error that explains why `match` failed.
    [[noreturn]] void explain() const;

    // Copies inputs that overlap an in-place argument. torch.compile removes a clone made for that purpose.
    void copy_what_is_overwritten();

    // Gives the tuned names their values, if the plan has any. `run` does so itself.
    void choose() {
        if (plan_.tuned_slot >= 0) choose_tuned();
    }
    // Launches the plan's own kernel.
    void run();
    // Repeats what a host side did for arguments like these.
    void replay(const Record& record);
    // Writes everything that a host side may depend on. `settings` comes from Framework::settings.
    void write_key(Key& key, int64_t settings) const;

    // The call releases a result, unless it is taken.
    TensorHandle result(int r) const { return handles_[plan_.arguments + r]; }
    TensorHandle take_result(int r) { return std::exchange(handles_[plan_.arguments + r], nullptr); }

  protected:
    // Gives the name `multiprocessors` its value, if a size has it.
    void count_multiprocessors();
    // False if a size has no value.
    bool measure(Geometry& geometry) const;

  private:
    class Replay;

    void choose_tuned();
    // Null if there is no memory for it.
    TensorHandle allocate(const int64_t* sizes, int rank, int32_t dtype) const;
    TensorHandle allocate_or_throw(const int64_t* sizes, int rank, int32_t dtype) const;
    void keep_fresh(int i, TensorHandle tensor);
    void fill(const View& view, Fill value) const;
    Argument argument(const Variant& variant, int parameter);
    Argument other_argument(int i);
    Argument stride(int i, int axis) const;
    Argument draw();

    const View* dense(int i);
    void make_list_dense(int i);
    void swap_for_copy(int i);
    void copy(int i, TensorHandle to, TensorHandle from) const;
    void write_back() const;

    uint64_t owned_ = 0;                   // a bit for each tensor that was given or allocated
    TensorHandle originals_[max_tensors];  // set where handles_ holds a copy

    // A dense copy of one tensor in a list.
    struct ListCopy {
        int item, place;
        TensorHandle handle;
    };
    std::vector<ListCopy> list_copies_;
    void* generator_ = nullptr;
    std::unique_ptr<Drawn> drawn_;
};

}  // namespace ow
