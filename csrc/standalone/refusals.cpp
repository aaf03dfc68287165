// The error messages for calls that do not fit an op. In Python, signature/binding.py gives them.
#include "standalone/call.h"

#include <cstdio>
#include <cstdlib>

namespace ow::standalone {
namespace {

constexpr size_t most_examples_shown = 4;

std::string dtype_text(int64_t code) {
    const char* name = DType::of(code).name;
    return name ? name : "a dtype that kernels cannot take";
}

std::string shape_text(const int64_t* sizes, int64_t rank) {
    std::string text;
    for (int64_t d = 0; d < rank; ++d) text += join(d ? ", " : "", sizes[d]);
    return "[" + text + "]";
}

// With the fewest digits that read back as the same value.
std::string real_text(double value) {
    char text[32];
    for (int digits = 6; std::snprintf(text, sizeof text, "%.*g", digits, value), digits < 17; ++digits)
        if (std::strtod(text, nullptr) == value) break;
    return text;
}

std::string allowed_text(const TypeVariable& variable) {
    std::string text;
    for (int code = 0; code < 64; ++code)
        if (variable.allowed >> code & 1) text += (text.empty() ? "" : ", ") + dtype_text(code);
    return text;
}

std::string tensor_text(const int64_t*& word) {
    const int64_t dtype = *word++, rank = *word++;
    return dtype_text(dtype) + shape_text(std::exchange(word, word + rank), rank);
}

std::string argument_text(const Item& item, const int64_t*& word) {
    if (*word < 0) return ++word, "None";
    if (item.kind == Item::Kind::list) {
        std::string text;
        for (int64_t k = 0, length = *word++; k < length; ++k) text += (k ? ", " : "") + tensor_text(word);
        return "[" + text + "]";
    }
    if (!item.is_scalar()) return tensor_text(word);
    const Value value = Value::of(std::exchange(word, word + 2)[1]);
    if (item.kind == Item::Kind::real) return real_text(value.real);
    if (item.kind == Item::Kind::boolean) return value.integer ? "True" : "False";
    return item.kind == Item::Kind::dtype ? dtype_text(value.integer) : join(value.integer);
}

// `words` is a result of `Call::describe`.
std::string arguments_text(const Plan& plan, const std::vector<int64_t>& words) {
    std::string text;
    const int64_t* word = words.data();
    for (int i = 0; i < plan.arguments; ++i)
        if (plan.items[i].kind != Item::Kind::generator)
            text += join(text.empty() ? "" : ", ", plan.names[i], " = ", argument_text(plan.items[i], word));
    return "(" + text + ")";
}

}  // namespace

// A tensor among the arguments.
struct Call::Given {
    int item, place;  // in its list, or -1
    const View& view;
    std::string name;
};

std::vector<Call::Given> Call::given() const {
    std::vector<Given> tensors;
    for (int i = 0; i < plan_.arguments; ++i) {
        const Item& item = plan_.items[i];
        if (view(i))
            tensors.push_back({i, -1, *view(i), plan_.names[i]});
        else if (item.kind == Item::Kind::list)
            for (int k = 0; k < int(list(i).views.size()); ++k)
                tensors.push_back({i, k, list(i).views[k], join(plan_.names[i], "[", k, "]")});
        else if (!item.is_scalar() && !item.optional)
            fail(Fault::type, plan_.name, ": argument '", plan_.names[i], "' must be ", op_.stored.types[i],
                 ", got None");
    }
    return tensors;
}

void Call::refuse() const {
    const std::vector<Given> tensors = given();
    refuse_kinds(tensors);
    for (const Given& tensor : tensors) refuse_shape(tensor);
    for (const Written& requirement : op_.stored.requirements)
        if (!requirement.expression.evaluate(slots_).is_true())
            fail(Fault::value, plan_.name, " requires ", requirement.text, values_of(requirement.slots));
    for (const Written& size : op_.stored.sizes) {
        const Value value = size.expression.evaluate(slots_);
        if (value.kind != Value::Kind::integer || value.integer < 0)
            fail(Fault::value, plan_.name, ": ", size.text, ", ",
                 value.kind == Value::Kind::integer ? join("is ", value.integer, ", and cannot be negative")
                                                    : "divides by zero or overflows",
                 values_of(size.slots));
    }
    for (int i = plan_.arguments; i < count_; ++i) {
        int64_t sizes[max_rank];
        if (const int rank = shape(i, sizes); rank >= 0 && !handle(i))
            fail(Fault::memory, plan_.name, ": ", device_name(device_), " has no room for '", plan_.names[i],
                 "', ", dtype_text(dtype(i)), shape_text(sizes, rank));
    }
    fail(Fault::runtime, plan_.name, ": the arguments do not fit");
}

// Checks devices, ranks, type variables and list lengths, on which binding the signature's names depends.
void Call::refuse_kinds(const std::vector<Given>& tensors) const {
    for (const auto& [i, place, view, name] : tensors) {
        const std::string about = join(plan_.name, ": argument '", name, "' must be ");
        const int named = plan_.items[i].dims.size();
        const bool is_open = plan_.items[i].ellipsis >= 0;
        if (view.device == foreign_device)
            fail(Fault::value, about, "a dense tensor with memory on the CPU or a CUDA device");
        if (view.device != tensors[0].view.device)
            fail(Fault::value, about, "on ", device_name(tensors[0].view.device), " as '", tensors[0].name,
                 "' is, got ", device_name(view.device));
        if (view.rank < named || (view.rank > named && !is_open))
            fail(Fault::value, about, op_.stored.types[i], ", with ", is_open ? "at least " : "", named,
                 named == 1 ? " dimension" : " dimensions", ", got shape ",
                 shape_text(view.sizes, view.rank));
        if (plan_.items[i].kind == Item::Kind::offsets && !view.numel)
            fail(Fault::value, about, "the rows' offsets, from 0 to the number of values, but is empty");
    }
    for (const TypeVariable& variable : plan_.variables) {
        const uint64_t code = slots_[variable.slot].integer;
        if (code < 64 && variable.allowed >> code & 1) continue;
        std::string name = op_.stored.slot_names[variable.slot];  // a dtype argument has this name
        const auto binds = [&](const Given& tensor) {
            const Item& item = plan_.items[tensor.item];
            return item.dtype_slot == variable.slot && uint64_t(tensor.view.dtype) == code;
        };
        if (const auto first = std::find_if(tensors.begin(), tensors.end(), binds); first != tensors.end())
            name = first->name;
        fail(Fault::type, plan_.name, ": argument '", name, "' must be one of ", allowed_text(variable),
             ", got ", dtype_text(code));
    }
    for (int i = 0; i < plan_.arguments; ++i) {
        const int model = plan_.items[i].kind == Item::Kind::list ? plan_.items[i].offsets : -1;
        if (model >= 0 && list(i).views.size() != list(model).views.size())
            fail(Fault::value, plan_.name, ": argument '", plan_.names[i], "' must have ",
                 list(model).views.size(), " tensors as '", plan_.names[model], "' has, got ",
                 list(i).views.size());
    }
}

void Call::refuse_shape(const Given& tensor) const {
    const auto& [i, place, view, name] = tensor;
    const Item& item = plan_.items[i];
    const std::string about = join(plan_.name, ": argument '", name, "' must be ");
    if (view.dtype != dtype(i))
        fail(Fault::type, about, dtype_text(dtype(i)), ", got ", dtype_text(view.dtype));

    std::vector<int64_t> sizes, slots;
    for (const Expression& dim : item.dims) {
        sizes.push_back(dim.size(slots_) + item.excess());
        if (dim.slot() >= 0) slots.push_back(dim.slot());
    }
    if (item.ellipsis >= 0 && place < 0) {
        sizes.insert(sizes.begin() + item.ellipsis, ellipsis_,
                     ellipsis_ + std::min(ellipsis_rank_, max_rank));
    } else if (item.ellipsis >= 0) {
        const Item& model = plan_.items[item.offsets];
        const View& first = list(item.offsets).views[place];
        const int64_t* start = first.sizes + model.ellipsis;
        sizes.insert(sizes.begin() + item.ellipsis, start, start + (first.rank - model.dims.size()));
    }
    if (!std::equal(sizes.begin(), sizes.end(), view.sizes, view.sizes + view.rank))
        fail(Fault::value, about, op_.stored.types[i], ", so shape ", shape_text(sizes.data(), sizes.size()),
             values_of(slots), ", got ", shape_text(view.sizes, view.rank));
}

std::string Call::values_of(const std::vector<int64_t>& slots) const {
    std::string text;
    for (const int64_t slot : slots) {
        const Value value = slots_[slot];
        text += join(text.empty() ? " (here " : ", ", op_.stored.slot_names[slot], " = ",
                     value.kind == Value::Kind::real ? real_text(value.real) : join(value.integer));
    }
    return text.empty() ? text : text + ")";
}

std::string Call::why_unlike_the_examples() const {
    const std::vector<Example>& examples = op_.side(device_).examples;
    std::string text = join(plan_.name, " was not exported for ", arguments_text(plan_, describe()),
                            ". For an op with a Python host side, ", own_path(),
                            " takes only the shapes, dtypes and scalars of its examples:");
    for (size_t i = 0; i < std::min(examples.size(), most_examples_shown); ++i)
        text += "\n  " + arguments_text(plan_, examples[i].arguments);
    if (examples.size() > most_examples_shown)
        text += join("\n  and ", examples.size() - most_examples_shown, " more");
    return text + "\nExport the library again, with an example like this call.";
}

}  // namespace ow::standalone
