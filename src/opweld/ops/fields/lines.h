// Finds the segments that meet end to end, for CUDA and for the CPU.
#pragma once

#include "cells.h"

using namespace cells;

// The id of the segment after or before this one, skipping any of zero length; -1 at the field's edge or at a
// NaN.
template <typename T>
OW_INLINE int64_t neighbour(const Field<T>& field, Cell cell, Sides sides, bool after) {
    for (int step = 0; step < 4; ++step) {  // only four cells meet at a point
        const int side = after ? sides.exit : sides.entry;
        const int dx = (side == 1) - (side == 3), dy = (side == 2) - (side == 0);
        cell = {cell.number + dx + dy * field.width, cell.x + dx, cell.y + dy};
        if (!field.has(cell)) break;
        const Corners<T> corners = field.corners(cell.number);
        if (corners.has_nan()) break;
        sides = field.sides(corners, false);
        if ((after ? sides.entry : sides.exit) != (side ^ 2)) sides = field.sides(corners, true);
        if (field.segment(cell, corners, sides).has_length()) return id_of(cell.number, sides);
    }
    return -1;
}
