// Runs plans with neither Python nor torch: `cases FOLDER CASE`. test_core.py writes the folder's files.
#include <array>
#include <cstdio>
#include <deque>
#include <fstream>
#include <iterator>

#include "core/call.h"
#include "core/records.h"
#include "cpu/library.h"
#include "cuda/kernel.h"
#include "driver.h"
#include "opweld/tensor_map.h"

using namespace ow;

// The framework: rows of floats.
struct ow::OpaqueTensor {
    OpaqueTensor(std::vector<float> given, int device)
        : values(std::move(given)), size(values.size()), device(device) {
        ++alive;
    }
    ~OpaqueTensor() { --alive; }

    static inline int alive;
    std::vector<float> values;
    int64_t size, stride = 1;
    int device;
};

namespace {

using Floats = std::vector<float>;

#define REQUIRE(...) \
    if (!(__VA_ARGS__)) throw std::logic_error(join("line ", __LINE__, ": ", #__VA_ARGS__))

std::string folder;
char streams[2][2];
int chosen_stream;
int allocations_left = 1000;

void connect() {
    framework.view = [](TensorHandle t) {
        return View{reinterpret_cast<char*>(t->values.data()),
                    &t->size,
                    &t->stride,
                    1,
                    t->size,
                    dtype_code::Float,
                    t->device};
    };
    framework.allocate = [](const View& layout) {
        const int64_t floats = layout.sizes[0] * DType::of(layout.dtype).bytes / 4;
        return allocations_left-- > 0 ? new OpaqueTensor(Floats(floats, -1), layout.device) : nullptr;
    };
    framework.release = [](TensorHandle t) { delete t; };
    framework.fill = [](const View& view, const Element& value) {
        if (view.device == host_device)
            std::fill_n(reinterpret_cast<unsigned*>(view.data), view.numel, value.words[0]);
        else
            cuda::fill(view.data, value.words[0], 4, view.numel, view.device);
        return true;
    };
    framework.upload = cuda::upload;
    framework.stream = [](int device) -> void* { return &streams[device][chosen_stream]; };
}

std::string read(const std::string& name) {
    std::ifstream file(folder + "/" + name, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

std::shared_ptr<Kernel> kernel_on(int device, bool launches = false) {
    if (device == host_device) {
        const auto as_it_is = [](const std::string& text) { return text; };
        return cpu::load_kernel("twice",
                                std::make_unique<cpu::Library>(folder + "/twice.so", false, as_it_is), true);
    }
    std::vector<abi::Parameter> parameters;
    for (const unsigned code : Words(read("codes")).numbers()) parameters.push_back({code});
    return cuda::load_kernel("twice", parameters, "image", "twice", device, launches);
}

struct Builder : Owner {
    Variant build(const std::vector<int64_t>& key) override {
        devices.push_back(key[0]);
        return {kernel_on(key[0], launches), Words(read("sources")).list<Source>()};
    }

    std::vector<int> devices;
    bool launches = false;
};

struct Sizes {
    int64_t block = 2, shared = 0, cluster = 1;
};

// twice(float32[N] x, float32[N]? other, int block, int shared, int cluster) -> float32[N] out, with filled
// scratch.
struct Op {
    explicit Op(const std::string& name = "plan")
        : plan("twice", Words(read(name)), {"x", "other", "block", "shared", "cluster", "out", "zeros"},
               std::make_unique<Builder>()) {}

    Floats operator()(int device, Sizes sizes = {}, TensorHandle other = nullptr,
                      const Record* record = nullptr) {
        OpCall call(plan);
        call.give(0, new OpaqueTensor({1, 2, 3}, device));
        call.lend(1, other);
        int i = 2;
        for (const int64_t size : {sizes.block, sizes.shared, sizes.cluster})
            call.set_scalar(i++, Value::of(size));
        if (!call.match()) call.explain();
        record ? call.replay(*record) : call.run();
        REQUIRE(call.result(0)->device == device);
        return call.result(0)->values;
    }

    Builder& builder() { return static_cast<Builder&>(*plan.owner); }

    Plan plan;
};

const Floats doubled{2, 4, 6};

// The failure leaves no tensor behind, and the thread as it was.
template <typename Body>
void require_error(Fault fault, const std::string& words, Body body) {
    const int current = standin.current, alive = OpaqueTensor::alive;
    try {
        body();
    } catch (const Error& error) {
        if (error.fault() != fault || std::string(error.what()).find(words) == std::string::npos)
            throw std::logic_error(join("expected '", words, "', got '", error.what(), "'"));
        REQUIRE(standin.current == current && standin.capture_mode == 0 && OpaqueTensor::alive == alive);
        return;
    }
    throw std::logic_error("no error with '" + words + "'");
}

void case_a_plan_runs_on_the_cpu() {
    REQUIRE(Op()(host_device) == doubled);
    REQUIRE(standin.queued.empty() && standin.current == -1);
}

void case_each_device_gets_its_own_build_context_and_stream() {
    Op op;
    standin.current = 0;
    for (const int device : {1, 0, 1, 0}) {
        for (chosen_stream = 0; chosen_stream < 2; ++chosen_stream) {
            standin.queued.clear();
            REQUIRE(op(device) == doubled);
            REQUIRE(standin.queued.size() == 2 && standin.queued[0].what == "fill");
            for (const Queued& each : standin.queued)
                REQUIRE(each.device == device && each.stream == &streams[device][chosen_stream]);
        }
    }
    REQUIRE(op.builder().devices == std::vector<int>{1, 0});
    chosen_stream = 0;
    REQUIRE(cuda::multiprocessors(0) == 10 && cuda::multiprocessors(1) == 11);
}

void case_the_current_device_is_put_back() {
    Op op;
    for (const int current : {0, 1}) {
        standin.current = current;
        REQUIRE(op(1 - current) == doubled && standin.current == current);
    }
    standin.current = -1;  // a new thread, which counts as being on device 0
    REQUIRE(op(1) == doubled && standin.current == -1);
    REQUIRE(op(0) == doubled && standin.current == 0);
}

void case_tensors_on_two_devices_are_refused() {
    OpaqueTensor other({1, 2, 3}, 1);
    require_error(Fault::runtime, "do not fit", [&] { Op()(0, {}, &other); });
    REQUIRE(standin.queued.empty());
    REQUIRE(Op()(1, {}, &other) == doubled);
}

void case_the_launch_has_its_sizes_and_attributes() {
    Op()(0, {1, 900, 2});
    const Queued clustered = standin.queued.back();
    REQUIRE(clustered.config.grid[0] == 4 && clustered.config.block[0] == 1 &&
            clustered.config.shared == 900);
    REQUIRE(clustered.attributes == std::map<int, unsigned>{{4, 2}});
    Op("cooperative")(0);
    REQUIRE(standin.queued.back().attributes == std::map<int, unsigned>{{2, 1}});
}

void case_launches_beyond_the_limits_are_refused() {
    Op op;
    standin.current = 0;
    require_error(Fault::value, "a block holds 1 to 1024 threads", [&] { op(1, {2000}); });
    require_error(Fault::value, "more than the 512 that this kernel's registers", [&] { op(1, {513}); });
    require_error(Fault::value, "more than the 900 that cuda:1 has", [&] { op(1, {2, 901}); });
    require_error(Fault::value, "cuda:1 has no clusters", [&] { op(1, {2, 0, 2}); });
    require_error(Fault::value, "a cluster is 1 to 16 blocks", [&] { op(0, {2, 0, 17}); });
    for (const Queued& each : standin.queued) REQUIRE(each.what == "fill");
}

void case_each_failure_of_the_driver_is_named() {
    standin.current = 0;
    const std::pair<const char*, const char*> actions[] = {
        {"cuDevicePrimaryCtxRetain", "opening the device"},
        {"cuCtxGetCurrent", "reading the current device"},
        {"cuCtxSetCurrent", "switching device"},
        {"cuModuleLoadData", "loading twice on cuda:1"},
        {"cuModuleGetFunction", "loading twice on cuda:1"},
        {"cuFuncGetAttribute", "loading twice on cuda:1"},
        {"cuFuncSetAttribute", "loading twice on cuda:1"},
        {"cuDeviceGetAttribute", "querying the device"},
        {"cuMemsetD32Async", "filling a tensor"},
        {"cuLaunchKernelEx", "twice: the launch on cuda:1"},
    };
    for (const auto& [function, action] : actions) {
        Op op;
        standin.failing = {{function, 701}};
        require_error(Fault::kernel, join(action, " failed: it failed (STATUS_701)"), [&] { op(1); });
        standin.failing = {};
        REQUIRE(op(1) == doubled);
    }
    standin.failing = {{"cuLaunchKernelEx", 720}};
    require_error(Fault::kernel, "The launch had the grid (2, 1, 1)", [] { Op()(1); });
    require_error(Fault::kernel, "finding the device failed", [] { Op()(2); });
}

void case_a_driver_that_does_not_start_is_named() {
    standin.failing = {{"cuInit", 100}};
    require_error(Fault::toolchain, "did not start (CUDA error 100)", [] { Op()(0); });
    REQUIRE(Op()(host_device) == doubled);
}

void case_a_childs_launch_error_reaches_the_caller() {
    Op op;
    op.builder().launches = true;
    standin.current = 0;
    standin.child_status = 69;
    require_error(Fault::kernel, "more launches are pending", [&] { op(1); });
    standin.child_status = 0;
    REQUIRE(op(1) == doubled);
    standin.failing = {{"cuStreamSynchronize", 700}};
    require_error(Fault::kernel, "running it and its children failed", [&] { op(1); });
}

// The record fills scratch, doubles x into it, and doubles that into the result.
void case_a_record_is_replayed_on_each_device() {
    standin.current = 0;
    for (const int device : {host_device, 0, 1}) {
        const Record record(Words(read("record")), {kernel_on(device), kernel_on(device)});
        standin.queued.clear();
        REQUIRE(Op("host side")(device, {}, nullptr, &record) == Floats{4, 8, 14});
        REQUIRE(standin.queued.size() == (device == host_device ? 0 : 3) && standin.current == 0);
        for (const Queued& each : standin.queued)
            REQUIRE(each.device == device && each.stream == streams[device]);
    }
}

void case_a_call_that_runs_out_of_memory_frees_the_rest() {
    const Record record(Words(read("record")), {kernel_on(host_device), kernel_on(host_device)});
    allocations_left = 1;
    require_error(Fault::memory, "cpu has no room for 12 bytes",
                  [&] { Op("host side")(host_device, {}, nullptr, &record); });
    allocations_left = 1;
    require_error(Fault::runtime, "could not be allocated", [] { Op()(host_device); });
}

void case_the_least_recently_used_record_goes() {
    const auto key = [](int64_t word) {
        Key made;
        return made.add(word), made;
    };
    const auto record =
        std::make_shared<Record>(Words(read("record")), std::vector<std::shared_ptr<Kernel>>());
    Records records;
    for (size_t word = 0; word < 2 * Records::most; ++word) {
        records.add(key(word), record);
        REQUIRE(records.find(key(0)).record);
    }
    REQUIRE(record.use_count() == Records::most + 1);
    REQUIRE(!records.find(key(1)).record && records.find(key(2 * Records::most - 1)).record);
}

void case_a_list_reaches_the_device_in_a_few_launches() {
    const std::vector<abi::Parameter> codes{{abi::Describe<TensorList<float>>::code},
                                            {abi::Describe<float*>::code}};
    for (const auto& [device, count, uploads] :
         {std::array{0, 3, 1}, {0, 1000, 1}, {0, 2100, 2}, {1, 1000, 5}}) {
        std::deque<OpaqueTensor> tensors;
        std::vector<View> views;
        for (int i = 0; i <= count; ++i)
            views.push_back(framework.view(&tensors.emplace_back(Floats(i % 3 + 1, i), device)));
        float expected = 0;
        for (int i = 0; i <= count; ++i) expected += i * (i < count ? i % 3 + 1 : 1);
        const Argument arguments[] = {
            {Argument::Kind::list, Role::unknown, nullptr, views.data(), nullptr, count},
            {Argument::Kind::tensor, Role::unknown, nullptr, &views.back()}};
        standin.queued.clear();
        cuda::load_kernel("sum", codes, "image", "sum", device, false)
            ->launch({}, device, arguments, 2, Fault::type);
        REQUIRE(tensors.back().values[0] == expected && int(standin.queued.size()) == uploads + 1);
        for (const Queued& launch : standin.queued)
            REQUIRE(launch.device == device && launch.stream == streams[device]);
        REQUIRE(OpaqueTensor::alive == count + 1);
    }
}

void case_a_tensor_map_is_encoded_by_the_driver() {
    union {
        abi::TensorMap given;
        uint64_t words[16];
    } map{{streams[1], {8, 5}, {32}, {4, 2}, {1, 3}, 2, 4, 7, 1}};
    cuda::encode_tensor_map(&map, 0);
    const uint64_t expected[] = {7, 2, uint64_t(streams[1]), 5, 32, 2, 3, 1};
    REQUIRE(std::equal(std::begin(expected), std::end(expected), map.words));
    require_error(Fault::value, "cuda:1 has no tensor maps", [&] { cuda::encode_tensor_map(&map, 1); });
}

}  // namespace

int main(int, char** words) {
    folder = words[1];
    connect();
    const std::map<std::string, void (*)()> cases{
#define CASE(name) {#name, case_##name},
#include "cases.inc"
    };
    cases.at(words[2])();
    REQUIRE(OpaqueTensor::alive == 0);
    std::puts("passed");
}
