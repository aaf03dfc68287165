// Finds the offsets in a batch vector, for up to `room` clouds. A thread owns a gap between two items, or an
// end.

// `found` is zeroed, and gets the offsets, then at [room + 1] the number of clouds and at [room + 2] whether
// the vector is unsorted, negative or needs more room.
__global__ void find_offsets(const int64_t* batch, int64_t items, int room, int64_t* found) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at > items) return;
    const int64_t before = at > 0 ? batch[at - 1] : -1;
    if (at > 0 && (before < 0 || before >= room || (at < items && batch[at] < before))) {
        atomicExch(reinterpret_cast<unsigned long long*>(found + room + 2), 1ull);
        return;
    }
    if (at == items) found[room + 1] = before + 1;
    const int64_t last = at < items ? min(batch[at], int64_t(room)) : before + 1;
    for (int64_t cloud = before + 1; cloud <= last; ++cloud) found[cloud] = at;
}
