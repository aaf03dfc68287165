// What the runtime knows of a tensor: where its elements are, and of what type.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace ow {

// A device is a CUDA ordinal, or one of these.
constexpr int host_device = -1, foreign_device = -2;

std::string device_name(int device);

// Borrows from the tensor that it describes.
struct View {
    char* data;
    const int64_t* sizes;
    const int64_t* strides;
    int64_t rank;
    int64_t numel;
    int32_t dtype;
    int device;  // foreign_device too for a sparse tensor, or one with no memory of its own

    bool is_contiguous() const;
    // As a kernel's pointer is promised it: contiguous, and aligned to 16 bytes.
    bool is_dense() const { return is_contiguous() && reinterpret_cast<uintptr_t>(data) % 16 == 0; }
    // Whether a pointer of this alignment can see it, given the strides that have a bit in `named`. A pointer
    // to vectors needs each row to be whole and aligned.
    bool is_dense_but_for(uint64_t named, int alignment) const;
    // From the first element to the end of the last, gaps included.
    int64_t span_bytes() const;
    bool overlaps_itself() const;
    bool overlaps(const View& other) const;
};

// Finds which of many tensors share memory, without trying every pair.
class Overlaps {
  public:
    // Two tensors, numbered as they were added. They are the same for one that overlaps itself.
    struct Pair {
        int written, other;
    };

    explicit Overlaps(size_t count) { spans_.reserve(count); }

    void add(const View& view, bool is_written);
    // Every overlapping pair in which at least one tensor is written.
    std::vector<Pair> find() const;

  private:
    struct Span {
        const char *start, *end;
        const View* view;
        bool is_written;
    };
    std::vector<Span> spans_;
};

// Whether the offsets cut the values into rows. They may come straight through torch.ops, so on the CPU,
// where that takes no waiting, they are read; on a device they are trusted.
bool are_rows(const View& values, const View& offsets);
[[noreturn]] void refuse_rows(const std::string& op, const std::string& name);

// Throws for an in-place argument that shares memory with `other`, which may be itself.
[[noreturn]] void refuse_overlap(const std::string& op, const std::string& written, const std::string& other);

}  // namespace ow
