// How the CPU's searches split a batch's queries among threads, and pad a row of results.
#pragma once

// Runs a loop over one cloud's queries: on all threads, or on this one if each thread has its own cloud.
struct QueryLoop {
    bool threaded;

    template <typename Body>
    void operator()(int queries, int grain, const Body& body) const {
        if (!threaded) return body(0, queries);
        ow::parallel_for(0, queries, grain, [&](int64_t low, int64_t high) { body(int(low), int(high)); });
    }
};

// Calls body(cloud, loop). If the clouds divide evenly enough among the threads, each thread takes whole
// clouds. The indexes are then built in parallel too, and each stays in one core's cache.
template <typename Body>
void for_each_cloud(int count, const Body& body) {
    const int threads = ow::num_threads();
    if (count % threads == 0 || 2 * count >= threads + 3) {
        ow::parallel_for(0, count, 1, [&](int64_t low, int64_t high) {
            for (int64_t cloud = low; cloud < high; ++cloud) body(int(cloud), QueryLoop{false});
        });
    } else {
        for (int cloud = 0; cloud < count; ++cloud) body(cloud, QueryLoop{true});
    }
}

// Pads with the first hit if it `repeats`, else with -1; with no hit, writes -1 to the first `marks` slots.
inline void finish_row(int* row, int found, int k, int marks, bool repeats = true) {
    const int padding = found && repeats ? row[0] : -1, end = found || marks > k ? k : marks;
    for (int slot = found; slot < end; ++slot) row[slot] = padding;
}
