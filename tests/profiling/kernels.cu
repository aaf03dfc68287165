// Each line that a test looks at ends in a name.

__global__ void strided(const float* x, float* y, int stride, int shift) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float value = x[i * stride + shift];  // read
    y[i] = value;                               // write
}

struct Loose {
    float a, b, c, d;
};

// Each lane goes to the element that `where` gives it.
template <typename T>
__global__ void gather(const void* x, const int* where, void* y) {
    __shared__ T staged[1024];
    for (int i = threadIdx.x; i < 1024; i += blockDim.x) staged[i] = T{};
    __syncthreads();
    const int at = where[threadIdx.x];
    if (at < 0) return;
    ((T*)y)[threadIdx.x] = ((const T*)x)[at];  // gathered
    ((T*)y)[threadIdx.x] = staged[at];         // staged
}

__device__ __attribute__((noinline)) float apart(const float* x, int i) {
    return x[i];  // called
}

__device__ float inlined(float v) {
    return v * v + 1;  // inlined
}

template <int Rounds>
__global__ void branches(const float* x, float* y, int* counter) {
    extern __shared__ int bins[];
    const int lane = threadIdx.x % 32;
    float sum = 0;
    for (int round = 0; round < Rounds; ++round) {
        if (lane % Rounds != round) continue;
        sum += x[lane];  // in turn
    }
    for (int round = 0; round < lane; ++round) {
        sum = sum * sum;  // uneven
    }
    if (lane < 8) {
        sum += apart(x, lane);  // quarter
    } else {
        sum -= apart(x, lane) + inlined(sum);
    }
    if (lane == 31) return;
    sum = inlined(sum);
    y[threadIdx.x] = sum;            // rejoined
    atomicAdd(y + 64, 1.0f);         // atomic
    atomicExch(&bins[lane / 4], 1);  // binned
    if (lane == 0) printf("block %d\n", atomicAdd(counter, 1));
}

// A lane takes four neighbours, which a GPU loads at once.
__global__ void runs(float* y, int apart) {
    __shared__ float staged[1024];
    for (int i = threadIdx.x; i < 1024; i += 32) staged[i] = i;
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < 4; ++i) sum += staged[threadIdx.x * apart + i];  // run
    y[threadIdx.x] = sum;
}

// Later blocks do more.
__global__ void triangle(const float* x, float* y) {
    float sum = 0;
    for (int i = 0; i < blockIdx.x / 256; ++i) {
        sum += x[i * 32 + threadIdx.x];  // summed
    }
    y[blockIdx.x * 32 + threadIdx.x] = sum;
}

// Each block waits for the one before.
__global__ void chain(volatile int* done) {
    if (blockIdx.x)
        while (!done[blockIdx.x - 1]) {
        }
    done[blockIdx.x] = 1;  // passed on
}

__global__ void together(float* y, unsigned* word) {
    __shared__ float own[32];
    own[threadIdx.x] = blockIdx.x;
    ow::grid_sync(word);
    y[blockIdx.x * 32 + threadIdx.x] = own[threadIdx.x];  // met
}
