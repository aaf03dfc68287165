// Voxel query on the CPU. Most voxels are empty, so a line of the window is tested eight voxels at a time,
// and only the occupied ones are visited.
#include <stdexcept>
#include <string>

#include "lanes.h"
#include "rows.h"
#include "window.h"

namespace {

[[noreturn]] void out_of_range(const char* what, int64_t value, int64_t count, const char* things) {
    throw std::out_of_range("voxel_query: " + std::string(what) + " " + std::to_string(value) +
                            " is out of range: there are " + std::to_string(count) + " " + things);
}

// Which of the next eight voxels, of `left` in the line, are occupied. Nothing is read from `grid_end` on.
unsigned occupied(const int* voxels, int left, const int* grid_end) {
    if (grid_end - voxels >= lanes::kWidth) return ~lanes::signs(lanes::load(voxels)) & lanes::first(left);
    unsigned bits = 0;
    for (int i = 0; i < left; ++i) bits |= unsigned(voxels[i] >= 0) << i;
    return bits;
}

}  // namespace

template <typename U, typename V>
void search_voxels_cpu(const U* points, int64_t rows, const V* centres, const int* centre_voxels,
                       int64_t queries, const int* point_indices, int batches, int depth, int height,
                       int width, int reach_z, int reach_y, int reach_x, float limit, int k, int marks,
                       int* idx) {
    const int* grid_end = point_indices + int64_t(batches) * depth * height * width;
    const auto search = [&](int64_t query, int* row) {
        const auto centre = clouds::load_point(centres, query);
        const int* voxel = centre_voxels + 4 * query;
        if (voxel[0] < 0 || voxel[0] >= batches)
            out_of_range("centre_voxels' batch number", voxel[0], batches, "grids");
        const Window zs(voxel[1], reach_z, depth), ys(voxel[2], reach_y, height),
            xs(voxel[3], reach_x, width);
        int found = 0;
        for (int z = zs.first; z < zs.first + zs.length; ++z) {
            for (int y = ys.first; y < ys.first + ys.length; ++y) {
                const int* line =
                    point_indices + ((int64_t(voxel[0]) * depth + z) * height + y) * width + xs.first;
                for (int x = 0; x < xs.length; x += lanes::kWidth) {
                    for (unsigned bits = occupied(line + x, xs.length - x, grid_end); bits;
                         bits &= bits - 1) {
                        const int index = line[x + __builtin_ctz(bits)];
                        if (index >= rows) out_of_range("point_indices' entry", index, rows, "points");
                        if (!(clouds::squared_distance(clouds::load_point(points, index), centre) <= limit))
                            continue;
                        row[found++] = index;
                        if (found == k) return found;
                    }
                }
            }
        }
        return found;
    };
    ow::parallel_for(0, queries, 128, [&](int64_t low, int64_t high) {
        for (int64_t query = low; query < high; ++query)
            finish_row(idx + query * k, search(query, idx + query * k), k, marks);
    });
}
