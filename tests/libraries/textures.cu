// Reads a volume through a texture, and writes one through a surface.
#include <cstring>

template <typename T>
cudaResourceDesc filled(const T* items, int width, int height, int depth, unsigned flags) {
    cudaResourceDesc resource;
    memset(&resource, 0, sizeof resource);
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<T>();
    cudaMalloc3DArray(&resource.res.array.array, &format, make_cudaExtent(width, height, depth), flags);
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr((void*)items, width * sizeof(T), width, height);
    copy.dstArray = resource.res.array.array;
    copy.extent = make_cudaExtent(width, height, depth);
    copy.kind = cudaMemcpyDeviceToDevice;
    cudaMemcpy3D(&copy);
    return resource;
}

__global__ void sample_kernel(cudaTextureObject_t volume, cudaTextureObject_t layers, const float* at,
                              float* out) {
    const float* p = at + 3 * threadIdx.x;
    out[threadIdx.x] = tex3D<float>(volume, p[0], p[1], p[2]);
    out[blockDim.x + threadIdx.x] = tex2DLayered<float>(layers, p[0], p[1], 1);
}

void sample(const float* items, int width, int height, int depth, int address, int filter, int normalized,
            const float* at, int count, float* out) {
    cudaTextureDesc how = {};
    for (auto& mode : how.addressMode) mode = cudaTextureAddressMode(address);
    how.filterMode = cudaTextureFilterMode(filter), how.normalizedCoords = normalized;
    cudaResourceDesc resources[] = {filled(items, width, height, depth, cudaArrayDefault),
                                    filled(items, width, height, depth, cudaArrayLayered)};
    cudaTextureObject_t textures[2];
    for (int i = 0; i < 2; ++i) cudaCreateTextureObject(&textures[i], &resources[i], &how, NULL);
    sample_kernel<<<1, count>>>(textures[0], textures[1], at, out);
    cudaDeviceSynchronize();
    for (int i = 0; i < 2; ++i)
        cudaDestroyTextureObject(textures[i]), cudaFreeArray(resources[i].res.array.array);
}

__global__ void fetch_kernel(cudaTextureObject_t texture, float2* out) {
    out[threadIdx.x] = tex1Dfetch<float2>(texture, threadIdx.x);
}

// Pairs of 16-bit channels as floats, and one pair past the end.
void fetch(const unsigned char* bytes, int pairs, int kind, float* out) {
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {(void*)bytes, cudaCreateChannelDesc(16, 16, 0, 0, cudaChannelFormatKind(kind)),
                           pairs * size_t(4)};
    cudaTextureDesc how = {};
    how.readMode = kind == cudaChannelFormatKindFloat ? cudaReadModeElementType : cudaReadModeNormalizedFloat;
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &resource, &how, nullptr);
    fetch_kernel<<<1, pairs + 1>>>(texture, (float2*)out);
    cudaDeviceSynchronize();
    cudaDestroyTextureObject(texture);
}

__global__ void shift_kernel(cudaSurfaceObject_t surface, int mode) {
    const int x = threadIdx.x * sizeof(int), y = threadIdx.y;
    const int next = surf2Dread<int>(surface, x + sizeof(int), y, cudaSurfaceBoundaryMode(mode));
    __syncthreads();
    surf2Dwrite(next, surface, x, y);
}

void shift(int* items, int width, int height, int mode) {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
    cudaArray_t& array = resource.res.array.array;
    cudaMallocArray(&array, &format, width, height, cudaArraySurfaceLoadStore);
    const size_t row = width * sizeof(int);
    cudaMemcpy2DToArray(array, 0, 0, items, row, row, height, cudaMemcpyDeviceToDevice);
    cudaSurfaceObject_t surface;
    cudaCreateSurfaceObject(&surface, &resource);
    shift_kernel<<<1, dim3(width, height)>>>(surface, mode);
    cudaMemcpy2DFromArray(items, row, array, 0, 0, row, height, cudaMemcpyDeviceToDevice);
    cudaDeviceSynchronize();
    cudaDestroySurfaceObject(surface), cudaFreeArray(array);
}
