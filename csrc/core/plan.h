// An op as the runtime holds it. kernels/plan.py writes the words in the order they are read here.
//
// Every name of the signature has a slot: a type variable's holds its dtype, a tensor's its number of
// elements.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "core/expression.h"
#include "core/kernel.h"

namespace ow {

constexpr int max_slots = 512, max_tensors = 64, max_rank = 64;

struct TypeVariable {
    explicit TypeVariable(Words& w) : slot(w.next()), allowed(w.next()), fallback(w.next()) {}
    // The three slots after its own hold the dtype of acc(T), sizeof(T) and sizeof(acc(T)).
    int slot;
    uint64_t allowed;  // a bit for each dtype
    int32_t fallback;
};

// What memory is filled with: floating dtypes take `real`, and the others `integer`.
struct Fill {
    explicit Fill(Words& w) : real(w.next<double>()), integer(w.next()) {}
    double real;
    int64_t integer;
};

// An argument, a result or scratch.
struct Item {
    // A ragged item is its values. Its offsets are another, whose one dimension is the number of rows.
    enum class Kind : int64_t { tensor, ragged, offsets, integer, real, boolean };

    explicit Item(Words& w)
        : kind(w.next<Kind>()),
          role(Role(w.next())),
          slot(w.next()),
          dtype(w.next()),
          dtype_slot(w.next()),
          binds_dtype(w.next()),
          ellipsis(w.next()),
          optional(w.next()),
          offsets(w.next()),
          fill(w),
          dims(w.list<Expression>()) {}

    bool is_scalar() const { return kind >= Kind::integer; }
    // By how much a size is larger than its dimension.
    int excess() const { return kind == Kind::offsets; }

    Kind kind;
    Role role;
    int slot;
    int32_t dtype;
    int dtype_slot;  // -1 if the dtype is fixed
    bool binds_dtype;
    int ellipsis;  // -1 if there is none
    bool optional;
    int offsets;  // the item that holds a ragged one's
    Fill fill;
    std::vector<Expression> dims;
};

// The kernel for one device, mode, set of dtypes and set of template values.
struct Variant {
    std::shared_ptr<Kernel> kernel;
    std::vector<int> sources;  // for each parameter an item's index, or ~slot
};

class Match;

// Does for a plan what needs more than the runtime has. Any of it may throw.
class Owner {
  public:
    virtual ~Owner() = default;
    // `key` is the device, the mode, then the values of the plan's key.
    virtual Variant build(const std::vector<int64_t>& key) = 0;
    // Throws the reason why the arguments do not fit, or the results could not be allocated.
    virtual void explain(const Match&) {}
    // Throws the framework's own error, where that many bytes could not be allocated.
    virtual void explain_allocation(int64_t /* bytes */, int /* device */) {}
    // Hears that an argument is about to be copied, for as long as it returns true.
    virtual bool hear_of_copy(const Match&, int /* item */) { return false; }
};

struct Plan {
    Plan(std::string name, Words w, std::vector<std::string> names, std::unique_ptr<Owner> owner)
        : name(std::move(name)),
          names(std::move(names)),
          owner(std::move(owner)),
          slots(w.next()),
          found(w.next()),
          arguments(w.next()),
          results(w.next()),
          variables(w.list<TypeVariable>()),
          items(w.list<Item>()),
          requirements(w.list<Expression>()),
          geometry(w.list<Expression>()),
          key(w.list<Expression>()) {}

    // The owner builds it on first use.
    const Variant& variant(int device, const Value* slots);

    const std::string name;
    const std::vector<std::string> names;  // of the items
    const std::unique_ptr<Owner> owner;
    std::atomic<bool> reports_copies{true};
    const int slots, found;  // the last `found` slots are sizes that only the data decides
    const int arguments, results;
    const std::vector<TypeVariable> variables;
    const std::vector<Item> items;  // the arguments, the results, then scratch
    const std::vector<Expression> requirements;
    const std::vector<Expression> geometry;  // grid, block, shared, cluster, cooperative
    const std::vector<Expression> key;       // the names that decide which build runs

  private:
    struct Known {
        std::vector<int64_t> key;
        Variant variant;
    };
    std::mutex mutex_;
    std::unordered_multimap<uint64_t, Known> variants_;
};

}  // namespace ow
