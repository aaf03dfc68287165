// Joins segments into polylines on the CPU, by walking along them. That takes one step per segment, where the
// GPU's pointer jumping takes log E.
#include "../huge_pages.h"
#include "lines.h"

// kFirst starts an open line, and kFollows comes after another segment. kTaken is known to belong to a line
// that starts elsewhere.
enum State : uint8_t { kFirst, kFollows, kTaken };

// Finds the segment after each of [low, high). Segments are sorted, so the neighbouring cells on each of the
// four sides come in order too, and a cursor for each side replaces a search.
template <typename T>
void link(const Field<T>& field, const int64_t* ids, int count, int low, int high, int* nexts,
          uint8_t* states) {
    const int64_t beyond[4] = {-field.width, 1, field.width, -1};
    int64_t cursors[4];
    for (int side = 0; side < 4; ++side)
        cursors[side] = find(ids, count, 16 * (cell_of(ids[low]) + beyond[side]), low);
    for (int s = low; s < high; ++s) {
        const int64_t cell = cell_of(ids[s]);
        const Sides sides = sides_of(ids[s]);
        const int64_t wanted = id_of(cell + beyond[sides.exit], {sides.exit ^ 2, 0});
        int64_t next = cursors[sides.exit];
        while (next + 8 <= count) {
            int passed = 0;
            for (int i = 0; i < 8; ++i) passed += ids[next + i] < wanted;
            next += passed;
            if (passed < 8) break;
        }
        cursors[sides.exit] = next;
        if (next >= count || ids[next] >> 2 != wanted >> 2) {  // an end, or a segment of no length
            const int64_t id = neighbour(field, field.cell(cell), sides, true);
            next = id < 0 ? -1 : find(ids, count, id, s);
        }
        nexts[s] = next;
        if (next >= 0) states[next] = kFollows;
    }
}

// Lists the segments line by line in `order`. `starts` gets the start of each line in it, and `lines` their
// number. `states` must be zeroed.
template <typename T>
void walk(const T* values, int height, int width, T level, const int64_t* ids, int count, uint8_t* states,
          int* nexts, int* order, int* starts, int64_t* lines) {
    prefer_huge_pages(nexts, count * sizeof(int));
    prefer_huge_pages(order, count * sizeof(int));
    ow::parallel_for(0, count, 8192, [=](int64_t low, int64_t high) {
        link<T>({values, height, width, level}, ids, count, low, high, nexts, states);
    });
    for (int root = 0; root < count; ++root)
        if (states[root] == kFirst)
            for (int s = nexts[root]; s >= 0; s = nexts[s]) states[s] = kTaken;
    // Any segment that is still kFollows is in a closed line, which this loop meets first at its
    // lowest-numbered segment.
    int listed = 0, line = 0;
    for (int root = 0; root < count; ++root) {
        if (states[root] == kTaken) continue;
        starts[line++] = listed;
        int s = root;
        do order[listed++] = s, states[s] = kTaken, s = nexts[s];
        while (s >= 0 && s != root);
    }
    starts[line] = listed, *lines = line;
}

// As `arrange` in contours.cu, from what `walk` found.
void arrange_cpu(const int* order, const int* starts, int64_t lines, const float* segments, float* points,
                 int64_t* ends, int64_t* offsets) {
    offsets[lines] = starts[lines] + lines;
    prefer_huge_pages(points, offsets[lines] * sizeof(Point));
    prefer_huge_pages(ends, offsets[lines] * sizeof(int64_t));
    ow::parallel_for(0, lines, 1024, [=](int64_t low, int64_t high) {
        for (int64_t line = low; line < high; ++line) {
            int64_t at = offsets[line] = starts[line] + line;
            const auto add = [&](int64_t end) {
                reinterpret_cast<Point*>(points)[at] = reinterpret_cast<const Point*>(segments)[end];
                ends[at++] = end;
            };
            add(2L * order[starts[line]]);
            for (int i = starts[line]; i < starts[line + 1]; ++i) add(2L * order[i] + 1);
        }
    });
}
