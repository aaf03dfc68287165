// Joins segments into polylines on a GPU. In every kernel a thread owns one segment. Pointer jumping finds
// its place in its line in log E launches, however long the line is. Segments are linked by the cell sides
// that they share, never by their coordinates, so lines that only touch stay apart.
#include "lines.h"

// An open line's root is its first segment, and a closed line's is its lowest-numbered.
struct alignas(16) Place {
    int next;      // the segment after this one, or -1
    int behind;    // an earlier segment, at first the previous one; -1 once the root is known
    int root;      // the best candidate seen so far
    int distance;  // in segments, from there
};

__device__ __forceinline__ int64_t own_segment() { return blockIdx.x * int64_t(blockDim.x) + threadIdx.x; }

template <typename T>
__global__ void link(const T* values, int height, int width, T level, const int64_t* ids, int count,
                     int* places) {
    const int64_t s = own_segment();
    if (s >= count) return;
    const Field<T> field = {values, height, width, level};
    const Cell cell = field.cell(cell_of(ids[s]));
    int linked[2];
    for (int after = 0; after < 2; ++after) {
        const int64_t id = neighbour(field, cell, sides_of(ids[s]), after);
        linked[after] = id < 0 ? -1 : find(ids, count, id, s);
    }
    reinterpret_cast<Place*>(places)[s] = {linked[1], linked[0], int(s), 0};
}

// One step of pointer jumping: each segment has seen the `reach` segments that end with it, and now sees
// twice as many.
__global__ void jump(const int* known, int count, int reach, int* updated) {
    const int64_t s = own_segment();
    if (s >= count) return;
    Place place = reinterpret_cast<const Place*>(known)[s];
    if (place.behind >= 0) {
        const Place other = reinterpret_cast<const Place*>(known)[place.behind];
        place.behind =
            other.root == place.root ? -1 : other.behind;  // the same root twice: a loop has closed
        if (other.root < place.root || (other.behind < 0 && other.root != place.root))
            place.root = other.root, place.distance = reach + other.distance;
    }
    reinterpret_cast<Place*>(updated)[s] = place;
}

// Each line's last segment writes its number of points, at its root.
__global__ void measure(const int* places, int count, int64_t* lengths) {
    const int64_t s = own_segment();
    if (s >= count) return;
    const Place place = reinterpret_cast<const Place*>(places)[s];
    if (place.next < 0 || place.next == place.root) lengths[place.root] = place.distance + 2L;
}

// `ends` is where each point came from, 2 * segment + end, for the gradient.
__global__ void arrange(const int* places, int count, const int64_t* starts, const float* segments,
                        float* points, int64_t* ends) {
    const int64_t s = own_segment();
    if (s >= count) return;
    const Place place = reinterpret_cast<const Place*>(places)[s];
    for (int end = place.distance > 0; end < 2; ++end) {
        const int64_t at = starts[place.root] + place.distance + end;
        reinterpret_cast<Point*>(points)[at] = reinterpret_cast<const Point*>(segments)[2 * s + end];
        ends[at] = 2 * s + end;
    }
}
