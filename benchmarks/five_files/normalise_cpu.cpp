// With no GPU, torch builds only C++, so this stands in for the kernel when the two are compared.
#include <cmath>

#include "normalise.h"

void normalise_launcher(const at::Tensor& x, float length, at::Tensor& out) {
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "normalise", [&] {
        const int64_t rows = x.size(0), width = x.size(1);
        const scalar_t* from = x.data_ptr<scalar_t>();
        scalar_t* to = out.data_ptr<scalar_t>();
        for (int64_t row = 0; row < rows; ++row, from += width, to += width) {
            float sum = 0;
            for (int64_t i = 0; i < width; ++i) sum += float(from[i]) * float(from[i]);
            const float scale = length / std::sqrt(sum);
            for (int64_t i = 0; i < width; ++i) to[i] = float(from[i]) * scale;
        }
    });
}
