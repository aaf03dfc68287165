// For kernels that mostly wait on memory, and so want as many threads at once as a multiprocessor holds.
#pragma once

#if __CUDA_ARCH__ == 700 || __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kMostThreads = 2048;
#else
constexpr int kMostThreads = 1024;
#endif
