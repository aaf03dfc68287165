// One call of an exported op, with its arguments on torch's boxed stack.
#pragma once

#include "core/call.h"
#include "standalone/op.h"

namespace ow::standalone {

class Call : public OpCall {
  public:
    // It borrows the arguments, and throws unless they fit.
    Call(Plan& plan, const uint64_t* arguments);

    // Returns false if the op is a replayed host side and no example matches. Throws `Lacking` if there is no
    // code for the call. In both cases nothing has been written.
    bool perform(uint64_t* results);

    // These are in refusals.cpp. The first throws the reason for a failed `match` or `run`.
    [[noreturn]] void refuse() const;
    std::string why_unlike_the_examples() const;

  private:
    void take(int i, uint64_t word);
    // For each argument but a generator: a tensor's dtype, rank and sizes; a list's length and tensors; or 0
    // and a scalar's bits. None is -1.
    std::vector<int64_t> describe() const;
    void choose_candidate();
    void set_tuned(const Candidate& candidate);
    bool meets_requirements() const;
    bool can_launch(const Machine& machine);

    struct Given;
    std::vector<Given> given() const;
    void refuse_kinds(const std::vector<Given>& tensors) const;
    void refuse_shape(const Given& tensor) const;
    std::string values_of(const std::vector<int64_t>& slots) const;

    Op& op_;
};

// Releases what the arguments on a stack hold.
void release_arguments(const Plan& plan, const uint64_t* arguments);

}  // namespace ow::standalone
