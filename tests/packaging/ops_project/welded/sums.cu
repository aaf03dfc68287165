template <typename T, int BLOCK>
__global__ void add_up(const T* x, T* out, int64_t n) {
    T sum = 0;
    for (int64_t i = threadIdx.x; i < n; i += BLOCK) sum += x[i];
    atomicAdd(out, sum);
}

template <int UNLISTED>
__global__ void fill(float* out) {
    *out = UNLISTED;
}

// The CPU has no pmevent.
__global__ void lane(unsigned* out) { asm("pmevent 0; mov.u32 %0, %%laneid;" : "=r"(out[threadIdx.x])); }
