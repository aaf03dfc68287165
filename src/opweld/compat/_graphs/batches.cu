// Turns a batch vector into offsets, for up to `room` clouds. Thread i compares items i - 1 and i, and writes
// the offset of each cloud that starts between them.

// `found` starts as zeros. It gets the offsets, the number of clouds at [room + 1], and a failure flag at
// [room + 2] if the vector is unsorted, is negative or has more than `room` clouds.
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
