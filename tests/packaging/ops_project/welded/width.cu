template <int C>
__global__ void width(float* out) {
    *out = C;
}
