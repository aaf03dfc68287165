// A thread a row. It takes a parameter of each kind.
#include <step.h>

template <typename T, int C>
__global__ void weigh(ow::Tensor<const T, 2> weights, ow::Ragged<const float> rows, float shift, bool flip,
                      float* out, int B) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= B) return;
    const float last = rows.row(row)[rows.length(row) - 1];
    out[row] = GAIN * ON * last * float(weights(row, flip ? C - 1 : 0)) + shift * step;
}
