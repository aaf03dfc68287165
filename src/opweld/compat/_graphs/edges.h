// A search's table of neighbours, read as edges. A row holds its hits, then -1s.
#pragma once

#include "../../ops/clouds.h"

struct Hits {
    int64_t first;  // the first row of the points' cloud, from which the indices count
    int count;      // of edges
    int self;       // the slot that holds the query itself, which is skipped; or else one past the last hit

    CLOUDS_INLINE int64_t point(const int32_t* row, int edge) const {
        return first + row[edge + (edge >= self)];
    }
};

// Counts up to `most` edges in a row of `k` slots. An edge from the query to itself counts only with `loops`.
CLOUDS_INLINE Hits hits_of(const int32_t* row, int k, int most, bool loops, int64_t query, int64_t first) {
    int found = k;
    for (int low = row[k - 1] < 0 ? 0 : k; low < found;) {
        const int middle = low + (found - low) / 2;
        if (row[middle] < 0) {
            found = middle;
        } else {
            low = middle + 1;
        }
    }
    int self = loops ? found : 0;
    while (self < found && first + row[self] != query) ++self;
    const int count = found - (self < found);
    return {first, count < most ? count : most, self};
}
