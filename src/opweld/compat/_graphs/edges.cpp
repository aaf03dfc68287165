// Turns a table of neighbours into edges on the CPU. The arguments are those of edges.cu.
#include "edges.h"

#include "../../ops/huge_pages.h"

void count_edges_cpu(const int32_t* idx, const int64_t* own_offsets, int own_size, int count,
                     const int64_t* offsets, int size, int64_t queries, int k, int most, bool loops,
                     int64_t* hits, int64_t* counts) {
    ow::parallel_for(0, queries, 4096, [&](int64_t low, int64_t high) {
        for (int64_t query = low; query < high; ++query) {
            const int cloud = clouds::cloud_of(own_offsets, own_size, count, query);
            const Hits own =
                hits_of(idx + query * k, k, most, loops, query, clouds::span_of(offsets, size, cloud).begin);
            reinterpret_cast<Hits*>(hits)[query] = own, counts[query] = own.count;
        }
    });
}

void write_edges_cpu(const int32_t* idx, int64_t queries, int k, const int64_t* hits, const int64_t* ends,
                     int64_t* edges, int64_t to_queries, int64_t to_points) {
    prefer_huge_pages(edges, 2 * ends[queries - 1] * sizeof(int64_t));
    ow::parallel_for(0, queries, 1 + 32768 / k, [&](int64_t low, int64_t high) {
        for (int64_t query = low; query < high; ++query) {
            const Hits own = reinterpret_cast<const Hits*>(hits)[query];
            int64_t* to = edges + ends[query] - own.count;
            for (int edge = 0; edge < own.count; ++edge) to[to_queries + edge] = query;
            for (int edge = 0; edge < own.count; ++edge)
                to[to_points + edge] = own.point(idx + query * k, edge);
        }
    });
}
