// Words reach the device as the parameters of a kernel that stores them. Unlike a copy from the host's
// memory, that never waits, and a CUDA graph keeps the words itself.
#include <algorithm>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/framework.h"
#include "cuda/driver.h"

namespace ow::cuda {
namespace {

// Parameters may take 4 KB, or 32 KB from CUDA 12.1 and sm_70 on.
constexpr unsigned few = 500, many = 4000, threads = 64;

// Thread i stores word i.
std::string ptx(unsigned words) {
    return join(words == few ? ".version 7.0\n.target sm_60" : ".version 8.1\n.target sm_70", R"(
.address_size 64
.visible .entry ow_upload(.param .u64 to, .param .u32 count, .param .align 8 .b8 words[)",
                8 * words, R"(]) {
    .reg .pred %past;
    .reg .u32 %i, %block, %threads, %count;
    .reg .u64 %offset, %from, %to, %word;
    mov.u32 %i, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mad.lo.u32 %i, %block, %threads, %i;
    ld.param.u32 %count, [count];
    setp.ge.u32 %past, %i, %count;
    @%past ret;
    mul.wide.u32 %offset, %i, 8;
    mov.u64 %from, words;
    add.u64 %from, %from, %offset;
    ld.param.u64 %word, [%from];
    ld.param.u64 %to, [to];
    add.u64 %to, %to, %offset;
    st.u64 [%to], %word;
    ret;
})");
}

// Null if the device cannot take so many.
Function uploader(unsigned words, int device) {
    static std::mutex mutex;
    static std::optional<Function> all[max_devices][2];
    const std::lock_guard lock(mutex);
    std::optional<Function>& loaded = all[device][words == many];
    if (!loaded) {
        const DespiteCapture relaxed;
        Module module;
        Function function;
        const int status = driver().cuModuleLoadData(&module, ptx(words).c_str());
        if (status && words == many) return *(loaded = nullptr);
        check(status, "loading the kernel that passes lists");
        check(driver().cuModuleGetFunction(&function, module, "ow_upload"),
              "loading the kernel that passes lists");
        loaded = function;
    }
    return *loaded;
}

}  // namespace

void upload(void* to, const int64_t* words, size_t count, int device) {
    const OnDevice on(device);
    int64_t* next = static_cast<int64_t*>(to);
    while (count) {
        const unsigned room = count > few && uploader(many, device) ? many : few;
        unsigned taken = std::min<size_t>(count, room);
        int64_t piece[many];
        std::fill(std::copy_n(words, taken, piece), piece + room, 0);
        void* parameters[] = {&next, &taken, piece};
        const LaunchConfig config{{(taken + threads - 1) / threads, 1, 1},
                                  {threads, 1, 1},
                                  0,
                                  framework.stream(device),
                                  nullptr,
                                  0};
        check(driver().cuLaunchKernelEx(&config, uploader(room, device), parameters, nullptr),
              "passing a list to the device");
        next += taken, words += taken, count -= taken;
    }
}

}  // namespace ow::cuda
