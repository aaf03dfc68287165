#include "standalone/op.h"

#include "standalone/call.h"
#include "torch/shim.h"

namespace ow::standalone {
namespace {

// Such as "T = float32, C = 64".
std::string build_text(const StoredOp& op, const Side& side, const std::vector<int64_t>& values) {
    const Plan plan(op.name, Words(op.plan), op.names, nullptr);
    std::string text;
    for (size_t i = 0; i < values.size(); ++i) {
        const size_t place = side.key[i];
        text += join(i ? ", " : "", op.slot_names[plan.key[place].slot()], " = ",
                     place < plan.variables.size() ? DType::of(values[i]).name : join(values[i]));
    }
    return text;
}

// Boxed as an optional argument. The dispatcher frees it.
uint64_t boxed_generator(void* generator) {
    uint64_t* box = nullptr;
    if (generator && !shim::torch_new_stable_ivalue(&box))
        shim::torch_new_generator_handle(generator, reinterpret_cast<void**>(box));
    return reinterpret_cast<uint64_t>(box);
}

}  // namespace

Op::Op(const StoredOp& stored) : stored(stored) {
    for (const Example& example : stored.sides[0].examples)
        examples_.emplace(example.arguments, examples_.size());
}

const Example* Op::example(const std::vector<int64_t>& arguments, int device) const {
    const auto found = examples_.find(arguments);
    return found == examples_.end() ? nullptr : &side(device).examples[found->second];
}

const StoredRecord& Op::best_record(const Example& example, int device, int multiprocessors) const {
    const Machine& machine = Machine::of(device);
    const auto runs = [&](int function) { return has_code(function, machine); };
    for (const StoredRecord& record : example.records)
        if ((record.model.empty() || record.model == machine.model) && record.level <= machine.level &&
            record.shared <= machine.shared && record.multiprocessors <= multiprocessors &&
            std::all_of(record.functions.begin(), record.functions.end(), runs))
            return record;
    const std::string lacking =
        join(own_path(), " has no code of ", stored.name, " for ", machine.text(), ": ");
    if (example.records.empty()) throw Lacking(lacking, example.lack);
    const StoredRecord& least = example.records.back();
    for (const int function : least.functions) load(function, device);  // throws a more exact error
    throw Lacking(lacking, "it was recorded for sm_", least.level, " with at least ", least.multiprocessors,
                  " multiprocessors and ", least.shared, " bytes of shared memory");
}

const Record& Op::record(const Example& example, int device) {
    const auto asks = [](const StoredRecord& record) { return record.multiprocessors > 0; };
    const bool counts = std::any_of(example.records.begin(), example.records.end(), asks);
    Machine::of(device);  // before a stream is asked for
    const int multiprocessors = counts ? framework.multiprocessors(device) : 0;
    const std::tuple key(&example, device, multiprocessors);
    const std::lock_guard lock(mutex_);
    if (const auto found = records_.find(key); found != records_.end()) return found->second;
    const StoredRecord& best = best_record(example, device, multiprocessors);
    std::vector<std::shared_ptr<Kernel>> kernels;
    for (const int function : best.functions) kernels.push_back(load(function, device).kernel);
    return records_.try_emplace(key, Words(best.words), std::move(kernels)).first->second;
}

Variant Op::build(const std::vector<int64_t>& key) {
    const int device = key[0];
    const Side& own = side(device);
    if (own.builds.empty())
        throw Lacking(own_path(), " has no code of ", stored.name, " for ", Machine::of(device).text(), ": ",
                      own.lack);
    std::vector<int64_t> values;
    for (const int64_t place : own.key) values.push_back(key[2 + place]);
    for (const Build& build : own.builds)
        if (build.values == values) return load(build.function, device);
    throw Lacking(own_path(), " has no build of ", stored.name, " with ", build_text(stored, own, values),
                  ". List the values in the op's variants=, or export it with such an example");
}

void Op::explain(const Match& call) { static_cast<const Call&>(call).refuse(); }

// The key is what `random_()` draws, as in Python.
Drawn Op::draw(void* generator, int device) {
    const TensorHandle key = framework.allocate({nullptr, nullptr, nullptr, 0, 1, dtype_code::Long, device});
    if (!key) fail(Fault::memory, stored.name, ": ", device_name(device), " has no room for a random key");
    uint64_t stack[] = {reinterpret_cast<uint64_t>(key), boxed_generator(generator)};
    if (shim::torch_call_dispatcher("aten::random_", "", stack, shim::stack_version))
        fail(Fault::value, stored.name, ": the generator must be on ", device_name(device),
             " as the tensors are");
    const std::shared_ptr<OpaqueTensor> drawn(reinterpret_cast<TensorHandle>(stack[0]), framework.release);
    const View view = framework.view(drawn.get());
    return device == host_device ? Drawn{*reinterpret_cast<const int64_t*>(view.data)}
                                 : Drawn{0, view, drawn};
}

}  // namespace ow::standalone
