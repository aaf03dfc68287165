// Runs a model that holds opweld's ops, with libtorch and no Python. export_model.py writes the folder.
//
//     classify FOLDER CLOUDS [RUNS]
//
// It prints each cloud's scores; with RUNS, also the median time of a run.
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>
#include <malloc.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdio>
#include <fstream>

// Loading the library registers its ops. opweld_register() says whether that went well.
void load_ops(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) throw std::runtime_error(dlerror());
    const auto problems = reinterpret_cast<const char* (*)()>(dlsym(library, "opweld_register"));
    if (!problems) throw std::runtime_error(path + " is not from ow.export_library");
    if (problems()) throw std::runtime_error(problems());
}

at::Tensor read_points(const std::string& path, int64_t clouds) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot read " + path);
    std::string bytes(std::istreambuf_iterator<char>(file), {});
    return at::from_blob(bytes.data(), {int64_t(bytes.size() / sizeof(float))}).view({clouds, -1, 3}).clone();
}

// glibc would hand large tensors back to the system after each run, and the next would fault their pages in
// again.
void keep_freed_memory() {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
}

// Each run ends with its scores on the CPU.
double median_seconds(torch::inductor::AOTIModelPackageLoader& model, const at::Tensor& points, int runs) {
    std::vector<double> times;
    while (int(times.size()) < runs) {
        const auto start = std::chrono::steady_clock::now();
        model.run({points})[0].cpu();
        times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    return times[runs / 2];
}

int main(int count, char** words) try {
    if (count < 3) throw std::runtime_error("usage: classify FOLDER CLOUDS [RUNS]");
    const std::string folder = words[1];
    const c10::InferenceMode inference;

    keep_freed_memory();
    load_ops(folder + "/ops.so");
    torch::inductor::AOTIModelPackageLoader model(folder + "/model.pt2");
    const at::Device device(model.get_metadata().at("AOTI_DEVICE_KEY"));
    const at::Tensor points = read_points(folder + "/points.bin", std::atoi(words[2])).to(device);

    const at::Tensor scores = model.run({points})[0].cpu().contiguous();
    for (int64_t i = 0; i < scores.numel(); ++i)
        std::printf("%.9g%c", scores.data_ptr<float>()[i], (i + 1) % scores.size(1) ? ' ' : '\n');
    if (const int runs = count > 3 ? std::atoi(words[3]) : 0; runs > 0)
        std::printf("%g seconds a run\n", median_seconds(model, points, runs));
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
