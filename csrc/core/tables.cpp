#include "core/tables.h"

#include <algorithm>

namespace ow {
namespace {

bool has_equal_sizes(const Argument& a, const Argument& b) {
    return std::equal(a.view, a.view + a.integer, b.view, b.view + b.integer,
                      [](const View& x, const View& y) { return x.numel == y.numel; });
}

}  // namespace

// A list is its tensors' addresses, then their offsets, unless the list before it has the same.
Tables::Tables(const Kernel& kernel, const Call& call, int device) {
    struct Placed {
        int parameter;
        size_t addresses, offsets;
    };
    std::vector<Placed> lists;
    for (int i = 0; i < int(kernel.parameters.size()); ++i) {
        const Argument& argument = call.arguments[i];
        if (argument.kind == Argument::Kind::tensor && argument.bytes && device != host_device)
            framework.encode_tensor_map(call.values[i], device);
        if (argument.kind != Argument::Kind::list) continue;
        const View *first = argument.view, *last = first + argument.integer;
        const bool shares =
            !lists.empty() && has_equal_sizes(call.arguments[lists.back().parameter], argument);
        words_.reserve(words_.size() + 2 * argument.integer + 1);
        lists.push_back({i, words_.size(), shares ? lists.back().offsets : words_.size() + argument.integer});
        for (const View* view = first; view != last; ++view)
            words_.push_back(reinterpret_cast<int64_t>(view->data));
        if (shares) continue;
        words_.push_back(0);
        for (const View* view = first; view != last; ++view) words_.push_back(words_.back() + view->numel);
    }

    int64_t* table = words_.data();
    if (device != host_device && !lists.empty()) {
        const int64_t count = words_.size(), step = 1;
        on_device_.reset(framework.allocate({nullptr, &count, &step, 1, count, dtype_code::Long, device}));
        if (!on_device_)
            fail(Fault::memory, kernel.name, ": ", device_name(device), " has no room for a list's table");
        table = reinterpret_cast<int64_t*>(framework.view(on_device_.get()).data);
        framework.upload(table, words_.data(), count, device);
    }
    for (const auto [i, addresses, offsets] : lists)
        *static_cast<TensorList<char>*>(call.values[i]) = {reinterpret_cast<char**>(table + addresses),
                                                           table + offsets, call.arguments[i].integer};
}

}  // namespace ow
