// Linked with a kernel that launches kernels. CUDA drops a child launch that fails and says so only if
// asked, so toolchain/device_link.py sends the two calls that make up `<<<>>>` here.

// The host sets this to 1 if it will read it after the launch, and the first failure then stores 1 plus the
// error's number. In a captured graph the host cannot read it, so it stays 0 and a failure traps.
__device__ unsigned ow_child_status;

static __device__ void report(cudaError_t error) {
    if (atomicCAS(&ow_child_status, 1, 1 + error) != 0) return;
    printf("opweld: a kernel could not launch its child: %s\n", cudaGetErrorString(error));
    __trap();
}

extern "C" __device__ void* ow_GetParameterBufferV2(void* kernel, dim3 grid, dim3 block, unsigned shared) {
    void* buffer = cudaGetParameterBufferV2(kernel, grid, block, shared);
    if (!buffer) {
        const cudaError_t error = cudaPeekAtLastError();
        report(error ? error : cudaErrorUnknown);
    }
    return buffer;
}

extern "C" __device__ cudaError_t ow_LaunchDeviceV2(void* buffer, cudaStream_t stream) {
    const cudaError_t error = cudaLaunchDeviceV2(buffer, stream);
    if (error) report(error);
    return error;
}

// A CUDA graph that ends with a parent kernel is reported done while the children still run. A later node
// does wait for them, so this empty kernel is appended during a capture.
extern "C" __global__ void ow_after_children() {}
