__global__ void forgotten() {}
