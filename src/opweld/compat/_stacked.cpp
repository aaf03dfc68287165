// NAMES lists the arguments that hold counts, as strings. `name` is an index into it.
#include "../ops/counts.h"

void check_counts(const int32_t* given, int64_t clouds, int64_t rows, int name) {
    static const char* const names[] = {NAMES};
    counts::check(given, clouds, rows,
                  (std::string(names[name]) + " must be counts that add up to ").c_str());
}
