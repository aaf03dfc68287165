// Registers an exported library's ops with torch, when it is loaded. Nothing here is ever freed: other
// threads may be in a call while the process ends.
#include <dlfcn.h>

#include <cstdio>

#include "standalone/call.h"
#include "torch/framework.h"
#include "torch/registration.h"

namespace ow::standalone {
namespace {

constexpr const char* libtorch = "libtorch_cpu.so";

const char* call_own(void* plan, const uint64_t* arguments, uint64_t* results, bool explains) {
    thread_local std::string reason;
    Call call(*static_cast<Plan*>(plan), arguments);
    try {
        if (call.perform(results)) return nullptr;
        if (explains) reason = call.why_unlike_the_examples();
    } catch (const Lacking& lacking) {
        reason = lacking.what();
    }
    return reason.c_str();
}

void call_any(Plan& plan, uint64_t* stack) {
    struct Held {
        ~Held() { release_arguments(plan, words); }
        const Plan& plan;
        uint64_t words[max_tensors];
    } arguments{plan};
    std::copy_n(stack, plan.arguments, arguments.words);
    std::string reasons;
    for (const bool explains : {false, true}) {
        for (const Offer* offer = &static_cast<Op&>(*plan.owner).offer; offer; offer = offer->next) {
            const char* reason = offer->call(offer->op, arguments.words, stack, explains);
            if (!reason) return;
            if (explains) reasons += join(reasons.empty() ? "" : "\n", reason);
        }
    }
    fail(Fault::value, reasons);
}

// Returns an error message, or an empty string.
std::string register_op(const StoredOp& stored) {
    static const std::string& path = *new std::string(own_path());
    Plan& plan = *new Plan(stored.name, Words(stored.plan), stored.names, std::make_unique<Op>(stored));
    Offer& offer = static_cast<Op&>(*plan.owner).offer;
    offer.name = stored.name.c_str();
    offer.identity = stored.identity.c_str();
    offer.library = path.c_str();
    offer.call = call_own;
    offer.op = &plan;
    if (const Offer* first = join_owner(offer)) {
        if (first->identity == stored.identity) return {};
        return join(path, " does not register ", stored.name, ": ", first->library,
                    " has another op of that name. Export both from the same source, or rename one");
    }
    const std::string space = stored.name.substr(0, stored.name.find(':'));
    shim::LibraryHandle library;
    if (shim::aoti_torch_library_init_fragment(space.c_str(), path.c_str(), 0, &library) ||
        shim::aoti_torch_library_def(library, (stored.name + stored.schema).c_str()))
        return join(path, " does not register ", stored.name, ": this process has defined it already");
    torch::Registration(plan, call_any);
    become_owner(offer);
    return {};
}

// In a program that links both libraries, libtorch's constructors may not have run yet. dlopen runs them.
bool connect() {
    if (dlopen(libtorch, RTLD_LAZY | RTLD_NOLOAD))
        torch::connect(libtorch);
    else if (dlsym(RTLD_DEFAULT, "aoti_torch_library_def"))
        torch::connect("");  // the program itself
    else
        return false;
    framework.interrupt_stops = nullptr;
    return true;
}

const char* register_all() {
    static std::mutex mutex;
    static std::string& problems = *new std::string;
    static bool has_tried = false;
    const std::lock_guard lock(mutex);
    const auto add = [](const std::string& problem) {
        problems += problems.empty() || problem.empty() ? problem : "\n" + problem;
    };
    try {
        if (!has_tried && !connect())
            return "libtorch is not loaded, so no op is registered. Load it first, or call opweld_register() "
                   "after it";
        if (!std::exchange(has_tried, true))
            for (const StoredOp& stored : Contents::get().ops) add(register_op(stored));
    } catch (const std::exception& error) {
        has_tried = true;
        add(error.what());
    }
    return problems.empty() ? nullptr : problems.c_str();
}

}  // namespace
}  // namespace ow::standalone

// Returns null if every op is registered, or else an error message. It registers them if loading could not.
extern "C" __attribute__((visibility("default"))) const char* opweld_register() {
    return ow::standalone::register_all();
}

// packaging/export/contents.S makes it the last constructor.
extern "C" void ow_start() {
    if (const char* problems = ow::standalone::register_all()) std::fprintf(stderr, "opweld: %s\n", problems);
}
