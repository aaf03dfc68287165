// Collects the findings that a kernel can survive, such as races, or stops at the first.
#pragma once

#include <algorithm>
#include <atomic>
#include <set>
#include <tuple>
#include <vector>

#include "core/error.h"
#include "cpu/check/region.h"
#include "cpu/guard.h"

namespace ow::cpu {

// toolchain/line_table.py turns this into a file and a line.
inline std::string code_name(size_t offset) { return join("<code ", offset, ">"); }
inline std::string site_name(unsigned site) { return code_name(site * size_t(4)); }

inline const char* verb(bool writes) { return writes ? "write" : "read"; }

class Findings {
  public:
    // Findings with equal keys are reported once.
    struct Key {
        const char* kind;
        const Region* region;
        unsigned site, other_site;
    };
    struct Item {
        Failure failure;
        std::string key;  // one part on each line; their order does not matter
    };

    // For calls that start from now on: whether to keep findings and go on, rather than stop at the first.
    static inline std::atomic<bool> wanted;
    const bool collecting = wanted;

    // `describe()` gives the Failure. It is called only for a new finding, as a race may recur a million
    // times.
    template <typename Describe>
    void add(Key key, Describe describe) {
        if (!seen_.emplace(key.kind, key.region, key.site, key.other_site).second && collecting) return;
        add_named(join(key.kind, key.region ? key.region->name : "", "\n", site_name(key.site), "\n",
                       site_name(key.other_site)),
                  describe());
    }
    // Adds a finding that has no site. Its `kind` and its place identify it.
    void add_named(const std::string& kind, Failure failure) {
        if (!collecting) stopped = true, stop(std::move(failure));
        std::string key = join(kind, "\n", failure.place);
        const auto is_it = [&](const Item& item) { return item.key == key; };
        if (kernel) failure.kernel = kernel;
        if (std::none_of(items.begin(), items.end(), is_it))
            items.push_back({std::move(failure), std::move(key)});
    }

    std::vector<Item> items;
    bool stopped = false;          // by `add`, and not by a crash or a finding that cannot be passed
    const char* kernel = nullptr;  // the running one, if C++ launched it

  private:
    std::set<std::tuple<const char*, const Region*, unsigned, unsigned>> seen_;
};

}  // namespace ow::cpu
