// The loops behind CUB's device algorithms and Thrust's. They run on the calling thread, in order.
//
// Each reads an item before it writes that place, so the output may be the input.
#pragma once

#include <memory>

#include "device_access.h"
#include "iterators.h"
#include "radix_key.h"

namespace ow::libraries {

// Storage for items that need not have a default constructor.
template <typename T>
struct Scratch {
    const Count count;
    T* const items = std::allocator<T>().allocate(count);

    template <typename Item>
    Scratch(Count count, Item item) : count(count) {
        for (Count i = 0; i < count; ++i) new (items + i) T(item(i));
    }
    Scratch(const Scratch&) = delete;
    ~Scratch() { std::destroy_n(items, count), std::allocator<T>().deallocate(items, count); }
};

// Reduces at least one item. It works pairwise, so a long sum of floats is as accurate as on a GPU.
template <typename T, typename In, typename Op>
T reduce_some(In in, Count count, Op& op) {
    if (count > 32) {
        T left = reduce_some<T>(in, count / 2, op);
        return op(left, reduce_some<T>(in + count / 2, count - count / 2, op));
    }
    T total = item_at(in, 0);
    for (Count i = 1; i < count; ++i) total = op(total, item_at(in, i));
    return total;
}

template <typename T, typename In, typename Op>
T reduce(In in, Count count, Op op, T first) {
    if constexpr (std::is_convertible_v<ValueOf<In>, T> && std::is_invocable_v<Op&, T, T>) {
        return count > 0 ? T(op(first, reduce_some<T>(in, count, op))) : first;
    } else {
        for (Count i = 0; i < count; ++i) first = op(first, item_at(in, i));
        return first;
    }
}

// Totals are kept for each run of 1,024 items, also for accuracy. `first` is optional if
// inclusive.
template <bool IsInclusive, typename T, typename In, typename Out, typename Op, typename... First>
void scan(In in, Out out, Count count, Op op, First... first) {
    if (count <= 0) return;
    T part = item_at(in, 0), before = part;
    bool has_before = sizeof...(first) > 0;
    ((before = first), ...);
    T last = before;
    for (Count i = 0; i < count; ++i) {
        if (i % 1024)
            part = op(part, item_at(in, i));
        else if (i)
            part = item_at(in, i), before = last, has_before = true;
        const T next = has_before ? T(op(before, part)) : part;
        item_at(out, i) = IsInclusive ? next : last;
        last = next;
    }
}

// Calls visit(run, begin, end) for each run of equal keys, and returns how many there are.
template <typename Keys, typename Equal, typename Visit>
Count for_each_run(Keys keys, Count count, Equal equal, Visit visit) {
    Count runs = 0;
    for (Count begin = 0, end = 1; begin < count; begin = end++) {
        while (end < count && equal(item_at(keys, end - 1), item_at(keys, end))) ++end;
        visit(runs++, begin, end);
    }
    return runs;
}

// Copies the items whose index passes, and returns how many did.
template <typename In, typename Out, typename Passes>
Count select(In in, Out out, Count count, Passes passes) {
    Count kept = 0;
    for (Count i = 0; i < count; ++i)
        if (passes(i)) item_at(out, kept++) = item_at(in, i);
    return kept;
}

// Where each item of a sorted sequence comes from.
struct Order : Scratch<Count> {
    explicit Order(Count count) : Scratch(count, [](Count i) { return i; }) {}

    // A stable merge sort.
    template <typename Keys, typename Less>
    Order(Keys keys, Count count, Less less) : Order(count) {
        const Order spare(count);
        for (Count width = 1; width < count; width *= 2) {
            for (Count i = 0; i < count; ++i) spare.items[i] = items[i];
            for (Count to = 0; to + width < count;) {
                const Count middle = to + width, end = middle + width < count ? middle + width : count;
                for (Count a = to, b = middle; to < end; ++to) {
                    const bool from_right = a == middle || (b < end && less(item_at(keys, spare.items[b]),
                                                                            item_at(keys, spare.items[a])));
                    items[to] = spare.items[from_right ? b++ : a++];
                }
            }
        }
    }

    // A stable radix sort, a byte at a time.
    template <typename Key>
    Order(const Key* keys, Count count, bool descending, int begin_bit, int end_bit) : Order(count) {
        const Order spare(count);
        for (int bit = begin_bit; bit < end_bit; bit += 8) {
            const int end = bit + 8 < end_bit ? bit + 8 : end_bit;
            const Scratch<unsigned char> digits(
                count, [&](Count i) { return radix_key(keys[items[i]], descending, bit, end); });
            Count starts[257] = {};
            for (Count i = 0; i < count; ++i) ++starts[digits.items[i] + 1], spare.items[i] = items[i];
            for (int digit = 1; digit < 256; ++digit) starts[digit] += starts[digit - 1];
            for (Count i = 0; i < count; ++i) items[starts[digits.items[i]]++] = spare.items[i];
        }
    }

    template <typename In, typename Out>
    void apply(In in, Out out) const {
        const Scratch<ValueOf<In>> sorted(count, [&](Count i) { return ValueOf<In>(item_at(in, items[i])); });
        for (Count i = 0; i < count; ++i) item_at(out, i) = sorted.items[i];
    }
};

}  // namespace ow::libraries
