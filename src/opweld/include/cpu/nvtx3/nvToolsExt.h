// No profiler watches the CPU, so marks and ranges do nothing.
#pragma once

typedef unsigned long nvtxRangeId_t;

inline void nvtxMarkA(const char*) {}
inline int nvtxRangePushA(const char*) { return 0; }
inline int nvtxRangePop() { return 0; }
inline nvtxRangeId_t nvtxRangeStartA(const char*) { return 0; }
inline void nvtxRangeEnd(nvtxRangeId_t) {}
inline void nvtxNameOsThreadA(unsigned, const char*) {}
inline void nvtxNameCudaStreamA(struct CUstream_st*, const char*) {}
inline void nvtxNameCudaEventA(struct CUevent_st*, const char*) {}

#define nvtxMark nvtxMarkA
#define nvtxRangePush nvtxRangePushA
#define nvtxRangeStart nvtxRangeStartA
