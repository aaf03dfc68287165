// Voxel query. A warp owns a centre and walks its window 32 voxels a step, in the order of the result. Most
// voxels are empty, so the time goes in waiting for them: several steps' loads are in flight at once.
#include "../clouds.h"
#include "hit_row.h"
#include "window.h"

template <typename U, typename V, int InFlight>
__global__ void search_voxels(const U* points, int64_t rows, const V* centres, const int* centre_voxels,
                              int64_t queries, const int* point_indices, int batches, int depth, int height,
                              int width, int reach_z, int reach_y, int reach_x, float limit, int k, int marks,
                              int* idx) {
    const int64_t query = global_warp_id();
    if (query >= queries) return;
    const auto centre = clouds::load_point(centres, query);
    const int* voxel = centre_voxels + 4 * query;
    const bool batch_in_range = voxel[0] >= 0 && voxel[0] < batches;
    assert(batch_in_range && "voxel_query: a batch number in centre_voxels is out of range");
    const Window zs(voxel[1], reach_z, depth), ys(voxel[2], reach_y, height), xs(voxel[3], reach_x, width);
    HitRow row{idx + query * k, k};

    if (batch_in_range && zs.length && ys.length && xs.length) {
        // A lane's position and the step of 32 voxels are both kept as (x, y, z), so a step only adds and
        // carries.
        const unsigned lane = lane_id(), columns = xs.length, lines = ys.length;
        const unsigned step_x = 32 % columns, step_y = 32 / columns % lines, step_z = 32 / columns / lines;
        unsigned x = lane % columns, y = lane / columns % lines;
        const int64_t z = int64_t(voxel[0]) * depth + zs.first + lane / columns / lines;
        int64_t at = (z * height + ys.first + y) * width + xs.first + x;
        const int64_t step = (int64_t(step_z) * height + step_y) * width + step_x;
        const int64_t next_line = width - columns, next_plane = int64_t(height - lines) * width;
        for (int64_t left = int64_t(zs.length) * lines * columns; left > 0 && !row.full();
             left -= 32 * InFlight) {
            const int own_left = int(min(left, int64_t(32 * InFlight))) - int(lane);
            int index[InFlight], highest = -1;
#pragma unroll
            for (int u = 0; u < InFlight; ++u) {
                index[u] = 32 * u < own_left ? point_indices[at] : -1;
                at += step;
                x += step_x;
                y += step_y;
                if (x >= columns) x -= columns, ++y, at += next_line;
                if (y >= lines) y -= lines, at += next_plane;
            }
#pragma unroll
            for (int u = 0; u < InFlight; ++u) highest = max(highest, index[u]);
            if (__all_sync(kAll, highest < 0)) continue;
            assert(highest < rows && "voxel_query: an entry of point_indices is out of range");
            bool hit[InFlight];
#pragma unroll
            for (int u = 0; u < InFlight; ++u) {
                const bool occupied = index[u] >= 0 && index[u] < rows;
                hit[u] = occupied &&
                         clouds::squared_distance(clouds::load_point(points, index[u]), centre) <= limit;
            }
#pragma unroll
            for (int u = 0; u < InFlight; ++u) row.append(hit[u], index[u]);
        }
    }
    row.finish(marks);
}
