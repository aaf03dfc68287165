// An op as the runtime holds it. kernels/plan.py writes the words in the order they are read here.
//
// Every name of the signature has a slot: a type variable's holds its dtype, a tensor's its number of
// elements. A list's is followed by its length, and the elements of its largest tensor.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "core/choices.h"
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
    enum class Kind : int64_t { tensor, ragged, offsets, list, integer, real, boolean, dtype, generator };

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
    int offsets;  // a ragged item's offsets; for a list, the first list whose `...` it shares
    Fill fill;
    std::vector<Expression> dims;
};

// An argument's dimension that is linear in a name, and may be the one to bind it.
struct Equation {
    explicit Equation(Words& w) : slot(w.next()), item(w.next()), dim(w.next()) {}
    int slot, item, dim;
};

// Where a parameter's value comes from.
struct Source {
    enum class Kind : int64_t { slot, item, stride, structure };

    explicit Source(Words& w) : kind(w.next<Kind>()), index(w.next()), axes(w.next()) {}
    Kind kind;
    int index;  // of the slot or the item
    int axes;   // a stride's axis; for an item, a bit for each stride that the kernel takes
};

// The kernel for one device, mode, set of dtypes and set of template values.
struct Variant {
    std::shared_ptr<Kernel> kernel;
    std::vector<Source> sources;  // one a parameter
};

// The key of a call's random numbers. Inside a CUDA graph it is in the device's memory.
struct Drawn {
    int64_t key;
    View view;
    std::shared_ptr<void> memory;  // null unless `view` has the key
};

// The values of a plan's tuned names, for one call.
struct Choice {
    std::vector<int64_t> values;
    bool lasts;  // whether later calls with the same key may reuse it
};

class Match;

// The callbacks of a plan. Python implements them, and so does an exported library. Any of them may throw.
class Owner {
  public:
    virtual ~Owner() = default;
    // `key` is the device, the mode, then the values of the plan's key.
    virtual Variant build(const std::vector<int64_t>& key) = 0;
    virtual Choice choose(const Match&) { fail(Fault::runtime, "nothing chooses tuned values"); }
    // Throws the reason why the arguments do not fit, or the results could not be allocated.
    virtual void explain(const Match&) {}
    // Throws the framework's own error, where that many bytes could not be allocated.
    virtual void explain_allocation(int64_t /* bytes */, int /* device */) {}
    // Draws from one of the framework's generators. Null means the device's default one.
    virtual Drawn draw(void* /* generator */, int /* device */) {
        fail(Fault::runtime, "there is no generator");
    }
    // Called before an argument is copied, until it returns false.
    virtual bool report_copy(const Match&, int /* item */) { return false; }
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
          multiprocessors_slot(w.next()),
          variables(w.list<TypeVariable>()),
          items(w.list<Item>()),
          equations(w.list<Equation>()),
          requirements(w.list<Expression>()),
          geometry(w.list<Expression>()),
          key(w.list<Expression>()),
          tuned_slot(w.next()),
          tuned_key(w.list<Expression>()) {}

    // The owner builds it on first use.
    const Variant& variant(int device, const Value* slots);

    const std::string name;
    const std::vector<std::string> names;  // of the items
    const std::unique_ptr<Owner> owner;
    std::atomic<bool> reports_copies{true};
    const int slots, found;  // the last `found` slots are sizes that only the data decides
    const int arguments, results;
    const int multiprocessors_slot;  // -1 if no size names them
    const std::vector<TypeVariable> variables;
    const std::vector<Item> items;  // the arguments, the results, then scratch
    const std::vector<Equation> equations;
    const std::vector<Expression> requirements;
    const std::vector<Expression> geometry;   // grid, block, shared, cluster, cooperative
    const std::vector<Expression> key;        // the names that decide which build runs
    const int tuned_slot;                     // the first of the tuned names'; -1 if there are none
    const std::vector<Expression> tuned_key;  // what their choice depends on
    Choices choices;

  private:
    struct Known {
        std::vector<int64_t> key;
        Variant variant;
    };
    std::mutex mutex_;
    std::unordered_multimap<uint64_t, Known> variants_;
};

}  // namespace ow
