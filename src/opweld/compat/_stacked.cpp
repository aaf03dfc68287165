// COUNTS is the name of the argument, as a string.
#include "../ops/counts.h"

void check_counts(const int32_t* given, int64_t clouds, int64_t rows) {
    counts::check(given, clouds, rows, COUNTS " must be counts that add up to ");
}
