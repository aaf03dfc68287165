// CUB's device algorithms other than the sorts. A call with null storage only reports the size it needs.
#pragma once

#include "cub_iterators.h"
#include "sequences.h"

namespace ow::libraries {

// The algorithms allocate their own memory. A few bytes are still requested, so callers behave as on a GPU.
template <typename Work>
cudaError_t with_storage(void* storage, size_t& bytes, Work work) {
    constexpr size_t needed = 256;
    if (!storage) return bytes = needed, cudaSuccess;
    if (bytes < needed) return cudaErrorInvalidValue;
    const DeviceAccess access;
    __builtin_memset(storage, 0, needed);
    return work(), cudaSuccess;
}

// The type that CUB gives a result: the output's, unless that names none.
template <typename Out, typename In>
using ResultOf = std::conditional_t<std::is_void_v<ValueOf<Out>> || std::is_same_v<ValueOf<Out>, Ignored>,
                                    ValueOf<In>, ValueOf<Out>>;

template <typename Op, typename First, typename In>
using TotalOf = std::decay_t<std::invoke_result_t<Op&, First&, ValueOf<In>&>>;

// For an empty input, CUB returns the index 1 and the value `worst`.
template <typename In, typename Op>
auto best_of(In in, Count count, Op op, ValueOf<In> worst) {
    using Pair = cub::KeyValuePair<Count, ValueOf<In>>;
    return count > 0 ? reduce_some<Pair>(cub::ArgIndexInputIterator<In>(in), count, op) : Pair(1, worst);
}

}  // namespace ow::libraries

#define OW_STORAGE void *storage, size_t &bytes
#define OW_STREAM cudaStream_t = nullptr, bool = false
#define OW_WORK(...)               \
    using namespace ow::libraries; \
    return with_storage(storage, bytes, [&] { __VA_ARGS__; })

namespace cub {

struct DeviceSegmentedReduce {
#define OW_SEGMENTS OW_STORAGE, In in, Out out, ptrdiff_t segments, Begins begins, Ends ends
    template <typename In, typename Out, typename Begins, typename Ends, typename Op, typename T>
    static cudaError_t Reduce(OW_SEGMENTS, Op op, T first, OW_STREAM) {
        OW_WORK(for (Count i = 0; i < segments; ++i) {
            const Count begin = item_at(begins, i), end = item_at(ends, i);
            item_at(out, i) = reduce<TotalOf<Op, T, In>>(in + begin, end - begin, op, first);
        });
    }
#define OW_REDUCE(Name, first)                                                              \
    template <typename In, typename Out, typename Begins, typename Ends>                    \
    static cudaError_t Name(OW_SEGMENTS, OW_STREAM) {                                       \
        return Reduce(storage, bytes, in, out, segments, begins, ends, cub::Name(), first); \
    }
#define OW_EXTREME(Name, Worst)                                                                   \
    OW_REDUCE(Name, Traits<ow::libraries::ValueOf<In>>::Worst())                                  \
    template <typename In, typename Out, typename Begins, typename Ends>                          \
    static cudaError_t Arg##Name(OW_SEGMENTS, OW_STREAM) {                                        \
        OW_WORK(for (Count i = 0; i < segments; ++i) {                                            \
            const Count begin = item_at(begins, i), end = item_at(ends, i);                       \
            const auto best =                                                                     \
                best_of(in + begin, end - begin, cub::Arg##Name(), Traits<ValueOf<In>>::Worst()); \
            item_at(out, i) = ValueOf<Out>(best.key, best.value);                                 \
        });                                                                                       \
    }
    OW_REDUCE(Sum, (ow::libraries::ResultOf<Out, In>{}))
    OW_EXTREME(Min, Max)
    OW_EXTREME(Max, Lowest)
#undef OW_EXTREME
#undef OW_REDUCE
#undef OW_SEGMENTS
};

struct DeviceReduce {
    template <typename In, typename Out, typename Op, typename T>
    static cudaError_t Reduce(OW_STORAGE, In in, Out out, ptrdiff_t count, Op op, T first, OW_STREAM) {
        OW_WORK(item_at(out, 0) = reduce<TotalOf<Op, T, In>>(in, count, op, first));
    }
    template <typename In, typename Out, typename Op, typename Function, typename T>
    static cudaError_t TransformReduce(OW_STORAGE, In in, Out out, ptrdiff_t count, Op op, Function function,
                                       T first, OW_STREAM) {
        return Reduce(storage, bytes, thrust::make_transform_iterator(in, function), out, count, op, first);
    }
#define OW_ONE_SEGMENT(Name)                                                                \
    template <typename In, typename Out>                                                    \
    static cudaError_t Name(OW_STORAGE, In in, Out out, ptrdiff_t count, OW_STREAM) {       \
        const ptrdiff_t bounds[] = {0, count};                                              \
        return DeviceSegmentedReduce::Name(storage, bytes, in, out, 1, bounds, bounds + 1); \
    }
#define OW_EXTREME(Name, Worst)                                                                         \
    OW_ONE_SEGMENT(Name)                                                                                \
    OW_ONE_SEGMENT(Arg##Name)                                                                           \
    template <typename In, typename Out, typename Index, typename = ow::libraries::ValueOf<Index>>      \
    static cudaError_t Arg##Name(OW_STORAGE, In in, Out out, Index index, ptrdiff_t count, OW_STREAM) { \
        OW_WORK(const auto best = best_of(in, count, cub::Arg##Name(), Traits<ValueOf<In>>::Worst());   \
                item_at(out, 0) = best.value, item_at(index, 0) = best.key);                            \
    }
    OW_ONE_SEGMENT(Sum)
    OW_EXTREME(Min, Max)
    OW_EXTREME(Max, Lowest)
#undef OW_EXTREME
#undef OW_ONE_SEGMENT

    template <typename Keys, typename Unique, typename In, typename Out, typename Runs, typename Op>
    static cudaError_t ReduceByKey(OW_STORAGE, Keys keys, Unique unique, In in, Out out, Runs runs, Op op,
                                   ptrdiff_t count, OW_STREAM) {
        OW_WORK(
            item_at(runs, 0) = for_each_run(keys, count, Equality(), [&](Count run, Count begin, Count end) {
                item_at(unique, run) = item_at(keys, begin);
                item_at(out, run) = reduce_some<TotalOf<Op, ValueOf<In>, In>>(in + begin, end - begin, op);
            }));
    }
};

struct DeviceScan {
    template <typename In, typename Out, typename Op>
    static cudaError_t InclusiveScan(OW_STORAGE, In in, Out out, Op op, ptrdiff_t count, OW_STREAM) {
        OW_WORK(scan<true, TotalOf<Op, ValueOf<In>, In>>(in, out, count, op));
    }
    template <typename In, typename Out, typename Op, typename T>
    static cudaError_t InclusiveScanInit(OW_STORAGE, In in, Out out, Op op, T first, ptrdiff_t count,
                                         OW_STREAM) {
        OW_WORK(scan<true, TotalOf<Op, T, In>>(in, out, count, op, first));
    }
    template <typename In, typename Out, typename Op, typename T>
    static cudaError_t ExclusiveScan(OW_STORAGE, In in, Out out, Op op, T first, ptrdiff_t count, OW_STREAM) {
        OW_WORK(scan<false, TotalOf<Op, T, In>>(in, out, count, op, first));
    }
    template <typename In, typename Out, typename = ow::libraries::ValueOf<Out>>
    static cudaError_t InclusiveSum(OW_STORAGE, In in, Out out, ptrdiff_t count, OW_STREAM) {
        return InclusiveScan(storage, bytes, in, out, Sum(), count);
    }
    template <typename In, typename Out, typename = ow::libraries::ValueOf<Out>>
    static cudaError_t ExclusiveSum(OW_STORAGE, In in, Out out, ptrdiff_t count, OW_STREAM) {
        return ExclusiveScan(storage, bytes, in, out, Sum(), ow::libraries::ValueOf<In>{}, count);
    }
    template <typename Items>
    static cudaError_t InclusiveSum(OW_STORAGE, Items items, ptrdiff_t count, OW_STREAM) {
        return InclusiveSum(storage, bytes, items, items, count);
    }
    template <typename Items>
    static cudaError_t ExclusiveSum(OW_STORAGE, Items items, ptrdiff_t count, OW_STREAM) {
        return ExclusiveSum(storage, bytes, items, items, count);
    }

    template <typename Keys, typename In, typename Out, typename Op, typename Equal = Equality>
    static cudaError_t InclusiveScanByKey(OW_STORAGE, Keys keys, In in, Out out, Op op, ptrdiff_t count,
                                          Equal equal = {}, OW_STREAM) {
        OW_WORK(for_each_run(keys, count, equal, [&](Count, Count begin, Count end) {
            scan<true, TotalOf<Op, ValueOf<In>, In>>(in + begin, out + begin, end - begin, op);
        }));
    }
    template <typename Keys, typename In, typename Out, typename Op, typename T, typename Equal = Equality>
    static cudaError_t ExclusiveScanByKey(OW_STORAGE, Keys keys, In in, Out out, Op op, T first,
                                          ptrdiff_t count, Equal equal = {}, OW_STREAM) {
        OW_WORK(for_each_run(keys, count, equal, [&](Count, Count begin, Count end) {
            scan<false, TotalOf<Op, T, In>>(in + begin, out + begin, end - begin, op, first);
        }));
    }
    template <typename Keys, typename In, typename Out, typename Equal = Equality>
    static cudaError_t InclusiveSumByKey(OW_STORAGE, Keys keys, In in, Out out, ptrdiff_t count,
                                         Equal equal = {}, OW_STREAM) {
        return InclusiveScanByKey(storage, bytes, keys, in, out, Sum(), count, equal);
    }
    template <typename Keys, typename In, typename Out, typename Equal = Equality>
    static cudaError_t ExclusiveSumByKey(OW_STORAGE, Keys keys, In in, Out out, ptrdiff_t count,
                                         Equal equal = {}, OW_STREAM) {
        return ExclusiveScanByKey(storage, bytes, keys, in, out, Sum(), ow::libraries::ValueOf<In>{}, count,
                                  equal);
    }
};

struct DeviceSelect {
    template <typename In, typename Flags, typename Out, typename Kept,
              typename = ow::libraries::ValueOf<Kept>>
    static cudaError_t Flagged(OW_STORAGE, In in, Flags flags, Out out, Kept kept, ptrdiff_t count,
                               OW_STREAM) {
        OW_WORK(item_at(kept, 0) =
                    ow::libraries::select(in, out, count, [&](Count i) { return bool(item_at(flags, i)); }));
    }
    template <typename Items, typename Flags, typename Kept>
    static cudaError_t Flagged(OW_STORAGE, Items items, Flags flags, Kept kept, ptrdiff_t count, OW_STREAM) {
        return Flagged(storage, bytes, items, flags, items, kept, count);
    }
    template <typename In, typename Out, typename Kept, typename Passes,
              typename = ow::libraries::ValueOf<Kept>>
    static cudaError_t If(OW_STORAGE, In in, Out out, Kept kept, ptrdiff_t count, Passes passes, OW_STREAM) {
        return Flagged(storage, bytes, in, thrust::make_transform_iterator(in, passes), out, kept, count);
    }
    template <typename Items, typename Kept, typename Passes>
    static cudaError_t If(OW_STORAGE, Items items, Kept kept, ptrdiff_t count, Passes passes, OW_STREAM) {
        return If(storage, bytes, items, items, kept, count, passes);
    }
    template <typename Keys, typename In, typename Unique, typename Out, typename Kept>
    static cudaError_t UniqueByKey(OW_STORAGE, Keys keys, In in, Unique unique, Out out, Kept kept,
                                   ptrdiff_t count, OW_STREAM) {
        OW_WORK(item_at(kept, 0) = for_each_run(keys, count, Equality(), [&](Count run, Count begin, Count) {
                    item_at(unique, run) = item_at(keys, begin), item_at(out, run) = item_at(in, begin);
                }));
    }
    template <typename In, typename Out, typename Kept>
    static cudaError_t Unique(OW_STORAGE, In in, Out out, Kept kept, ptrdiff_t count, OW_STREAM) {
        return UniqueByKey(storage, bytes, in, in, out, thrust::discard_iterator<>(), kept, count);
    }
};

// The items that do not pass fill the output from its end.
struct DevicePartition {
    template <typename In, typename Flags, typename Out, typename Kept>
    static cudaError_t Flagged(OW_STORAGE, In in, Flags flags, Out out, Kept kept, ptrdiff_t count,
                               OW_STREAM) {
        OW_WORK(Count front = 0, back = count;
                for (Count i = 0; i < count; ++i) item_at(out, item_at(flags, i) ? front++ : --back) =
                    item_at(in, i);
                item_at(kept, 0) = front);
    }
    template <typename In, typename Out, typename Kept, typename Passes>
    static cudaError_t If(OW_STORAGE, In in, Out out, Kept kept, ptrdiff_t count, Passes passes, OW_STREAM) {
        return Flagged(storage, bytes, in, thrust::make_transform_iterator(in, passes), out, kept, count);
    }
};

struct DeviceRunLengthEncode {
    template <typename In, typename Unique, typename Lengths, typename Runs>
    static cudaError_t Encode(OW_STORAGE, In in, Unique unique, Lengths lengths, Runs runs, ptrdiff_t count,
                              OW_STREAM) {
        return DeviceReduce::ReduceByKey(storage, bytes, in, unique, thrust::constant_iterator<ptrdiff_t>(1),
                                         lengths, runs, Sum(), count);
    }
    template <typename In, typename Offsets, typename Lengths, typename Runs>
    static cudaError_t NonTrivialRuns(OW_STORAGE, In in, Offsets offsets, Lengths lengths, Runs runs,
                                      ptrdiff_t count, OW_STREAM) {
        OW_WORK(Count found = 0;
                for_each_run(in, count, Equality(),
                             [&](Count, Count begin, Count end) {
                                 if (end - begin > 1)
                                     item_at(offsets, found) = begin, item_at(lengths, found++) = end - begin;
                             });
                item_at(runs, 0) = found);
    }
};

struct DeviceHistogram {
    template <typename In, typename Counter, typename Level>
    static cudaError_t HistogramEven(OW_STORAGE, In in, Counter* bins, int levels, Level low, Level high,
                                     ptrdiff_t count, OW_STREAM) {
        using Common = std::common_type_t<Level, ow::libraries::ValueOf<In>>;
        OW_WORK(for (int bin = 0; bin < levels - 1; ++bin) bins[bin] = 0; for (Count i = 0; i < count; ++i) {
            const Common sample = item_at(in, i);
            if (!(sample >= low && sample < high)) continue;
            Count bin;
            if constexpr (std::is_integral_v<Common>)
                bin = (__int128(sample) - low) * (levels - 1) / (__int128(high) - low);
            else
                bin = (sample - low) * (Common(levels - 1) / (high - low));
            ++bins[bin < levels - 1 ? bin : levels - 2];
        });
    }
};

}  // namespace cub

#undef OW_WORK
#undef OW_STREAM
#undef OW_STORAGE
