// Turns a table of neighbours into edges. `count_edges` has a thread count each row's edges. After a prefix
// sum of the counts, `write_edges` writes them.
#include "edges.h"

// `hits` has two words for each query.
__global__ void count_edges(const int32_t* idx, const int64_t* own_offsets, int own_size, int count,
                            const int64_t* offsets, int size, int64_t queries, int k, int most, bool loops,
                            int64_t* hits, int64_t* counts) {
    const int64_t query = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (query >= queries) return;
    const int64_t first =
        clouds::span_of(offsets, size, clouds::cloud_of(own_offsets, own_size, count, query)).begin;
    const Hits own = hits_of(idx + query * k, k, most, loops, query, first);
    reinterpret_cast<Hits*>(hits)[query] = own, counts[query] = own.count;
}

// `ends` is the running sum of the counts. 2^lane_bits threads share a query.
__global__ void write_edges(const int32_t* idx, int64_t queries, int k, const int64_t* hits,
                            const int64_t* ends, int64_t* edges, int64_t to_queries, int64_t to_points,
                            int lane_bits) {
    const int64_t thread = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, query = thread >> lane_bits;
    if (query >= queries) return;
    const Hits own = reinterpret_cast<const Hits*>(hits)[query];
    edges += ends[query] - own.count;
    for (int edge = thread - (query << lane_bits); edge < own.count; edge += 1 << lane_bits)
        edges[to_queries + edge] = query, edges[to_points + edge] = own.point(idx + query * k, edge);
}
