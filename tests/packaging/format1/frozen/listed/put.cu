template <typename T>
__global__ void put(double value, T* out) {
    *out = value;
}
