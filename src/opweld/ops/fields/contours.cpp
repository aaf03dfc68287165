// Joins segments by walking the lines, which takes one step a segment where the GPU's jumping takes log E.
#include "../huge_pages.h"
#include "lines.h"

// A segment is the first of an open line, or follows another; of those, the taken ones can start no loop.
enum State : uint8_t { kFirst, kFollows, kTaken };

// Segments are sorted, so the cells beyond each of the four sides come in order too: a cursor follows each.
template <typename T>
void link(const Field<T>& field, const int64_t* names, int count, int low, int high, int* nexts,
          uint8_t* states) {
    const int64_t beyond[4] = {-field.width, 1, field.width, -1};
    int64_t cursors[4];
    for (int side = 0; side < 4; ++side)
        cursors[side] = find(names, count, 16 * (cell_of(names[low]) + beyond[side]), low);
    for (int s = low; s < high; ++s) {
        const int64_t cell = cell_of(names[s]);
        const Sides sides = sides_of(names[s]);
        const int64_t wanted = name_of(cell + beyond[sides.exit], {sides.exit ^ 2, 0});
        int64_t next = cursors[sides.exit];
        while (next + 8 <= count) {
            int passed = 0;
            for (int i = 0; i < 8; ++i) passed += names[next + i] < wanted;
            next += passed;
            if (passed < 8) break;
        }
        cursors[sides.exit] = next;
        if (next >= count || names[next] >> 2 != wanted >> 2) {  // an end, or a segment of no length
            const int64_t name = neighbour(field, field.cell(cell), sides, true);
            next = name < 0 ? -1 : find(names, count, name, s);
        }
        nexts[s] = next;
        if (next >= 0) states[next] = kFollows;
    }
}

// Lists the segments line by line in `order`, and gives where each line starts in it and how many lines there
// are. `states` comes zeroed.
template <typename T>
void walk(const T* values, int height, int width, T level, const int64_t* names, int count, uint8_t* states,
          int* nexts, int* order, int* starts, int64_t* lines) {
    prefer_huge_pages(nexts, count * sizeof(int));
    prefer_huge_pages(order, count * sizeof(int));
    ow::parallel_for(0, count, 8192, [=](int64_t low, int64_t high) {
        link<T>({values, height, width, level}, names, count, low, high, nexts, states);
    });
    for (int root = 0; root < count; ++root)
        if (states[root] == kFirst)
            for (int s = nexts[root]; s >= 0; s = nexts[s]) states[s] = kTaken;
    // What still follows is in a loop, and each is met first at its lowest-numbered segment.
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
