// Macros that torch has removed. They serve torch's own headers and the light ones.
#pragma once

#define AT_CHECK TORCH_CHECK
#define AT_CUDA_API
#define CAFFE2_API
#define TORCH_CUDA_API
#define C10_FALLTHROUGH [[fallthrough]]
#define C10_HOST_CONSTEXPR constexpr
#define C10_UNUSED_DISPATCH_CUDA_WORKAROUND __attribute__((unused))
