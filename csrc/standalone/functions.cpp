#include "standalone/functions.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>

#include "cuda/kernel.h"
#include "nvcc/library.h"

namespace ow::standalone {
namespace {

// A file that the dynamic loader can open, for as long as this lives.
class TemporaryFile {
  public:
    TemporaryFile(std::string_view bytes, bool in_memory) : in_memory_(in_memory) {
        const auto unique = reinterpret_cast<uintptr_t>(bytes.data());
        if (in_memory) {
            descriptor_ = syscall(SYS_memfd_create, "opweld", 1 /* MFD_CLOEXEC */);
            // dlopen treats a path that it has seen as the same library, and descriptor numbers are reused.
            // So the path is made unique with "./" and ".//" steps.
            path = "/proc/self/fd/";
            for (uintptr_t bits = unique; bits; bits >>= 1) path += bits & 1 ? "./" : ".//";
            path += std::to_string(descriptor_);
        } else {
            const char* folder = std::getenv("TMPDIR");
            path = join(folder && *folder ? folder : "/tmp", "/opweld-", unique, "-XXXXXX");
            descriptor_ = mkstemp(path.data());
        }
        while (descriptor_ >= 0 && !bytes.empty()) {
            const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
            if (count < 0 && errno != EINTR) break;
            bytes.remove_prefix(std::max<ssize_t>(count, 0));
        }
        error = bytes.empty() ? 0 : errno;
    }
    TemporaryFile(const TemporaryFile&) = delete;
    ~TemporaryFile() {
        if (descriptor_ < 0) return;
        close(descriptor_);
        if (!in_memory_) unlink(path.c_str());
    }

    std::string path;
    int error;

  private:
    const bool in_memory_;
    int descriptor_;
};

std::unique_ptr<cpu::Library> open_library(std::string_view bytes, bool in_memory) {
    const TemporaryFile file(bytes, in_memory);
    if (file.error) fail(Fault::toolchain, "cannot write ", file.path, ": ", std::strerror(file.error));
    return std::make_unique<cpu::Library>(file.path, false, [](const std::string& text) { return text; });
}

// A system may lack /proc, or forbid running code from memory.
std::unique_ptr<cpu::Library> open_library(std::string_view bytes) {
    try {
        return open_library(bytes, true);
    } catch (const Error&) {
        return open_library(bytes, false);
    }
}

std::shared_ptr<Kernel> kernel_of(const StoredFunction& function, const Code& code, int device) {
    const std::string_view bytes = code.file.bytes();
    if (code.symbol.empty())
        return (code.on_gpu ? nvcc::load_kernel : cpu::load_kernel)(function.name, open_library(bytes),
                                                                    function.has_grid);
    std::vector<abi::Parameter> parameters;
    for (const unsigned parameter : code.parameters) parameters.push_back({parameter});
    return cuda::load_kernel(function.name, parameters, std::string(bytes), code.symbol, device,
                             code.launches);
}

[[noreturn]] void refuse(const StoredFunction& function, const Machine& machine) {
    std::string targets;
    for (const Code& code : function.code)
        if (code.on_gpu == machine.is_gpu) targets += (targets.empty() ? "" : ", ") + code.target;
    throw Lacking(own_path(), " has no code of ", function.name, " for ", machine.text(), ": ",
                  targets.empty() ? function.lacks[machine.is_gpu] : "its code is for " + targets);
}

Variant load_uncached(const StoredFunction& function, int device) {
    const Machine& machine = Machine::of(device);
    std::exception_ptr failure;
    for (const Code& code : function.code) {
        if (!machine.runs(code)) continue;
        try {
            Variant variant{kernel_of(function, code, device)};
            if (code.names.size() == variant.kernel->parameters.size())
                variant.kernel->parameter_names = code.names;
            if (!code.sources.empty()) variant.sources = Words(code.sources).list<Source>();
            return variant;
        } catch (const Error&) {
            if (!failure) failure = std::current_exception();
        }
    }
    if (failure) std::rethrow_exception(failure);
    refuse(function, machine);
}

}  // namespace

bool has_code(int function, const Machine& machine) {
    const std::vector<Code>& code = Contents::get().functions[function].code;
    return std::any_of(code.begin(), code.end(), [&](const Code& each) { return machine.runs(each); });
}

Variant load(int function, int device) {
    static std::mutex mutex;
    static auto& loaded = *new std::map<std::pair<int, int>, Variant>;
    const std::lock_guard lock(mutex);
    Variant& variant = loaded[{function, device}];
    if (!variant.kernel) variant = load_uncached(Contents::get().functions[function], device);
    return variant;
}

}  // namespace ow::standalone
