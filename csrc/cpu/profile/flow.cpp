#include "cpu/profile/flow.h"

#include <algorithm>
#include <utility>

namespace ow::cpu {

uint32_t Flow::add_edge(uint32_t from, Place to) {
    const auto [found, is_new] = numbers_.try_emplace(to, nodes_.size());
    if (is_new) nodes_.push_back({to.code});
    nodes_[from].edges.push_back({to, found->second});
    nodes_[found->second].sources.push_back(from);
    is_ordered_ = false;
    return found->second;
}

std::vector<uint32_t> Flow::reverse_postorder() const {
    std::vector<uint32_t> order;
    std::vector<bool> seen(nodes_.size());
    std::vector<std::pair<uint32_t, size_t>> path{{start, 0}};
    while (!path.empty()) {
        auto& [node, edge] = path.back();
        if (edge == nodes_[node].edges.size()) {
            order.push_back(node);
            path.pop_back();
        } else if (const uint32_t next = nodes_[node].edges[edge++].node; !seen[next]) {
            seen[next] = true;
            path.push_back({next, 0});
        }
    }
    std::reverse(order.begin(), order.end());
    return order;
}

// Reverse postorder, but with the places of each loop kept together behind its head.
void Flow::order() {
    if (std::exchange(is_ordered_, true)) return;
    const std::vector<uint32_t> order = reverse_postorder();
    const size_t count = order.size();
    std::vector<uint32_t> index(count), loop(count, start), visitor(count, start), room(count, 2),
        next(count);
    for (size_t i = 0; i < count; ++i) index[order[i]] = i;

    // Finds each node's innermost loop, inner loops first. A loop's body is the nodes that reach its head
    // again without passing through it.
    for (size_t i = count; i-- > 1;) {
        const uint32_t head = order[i];
        for (std::vector<uint32_t> open = nodes_[head].sources; !open.empty();) {
            const uint32_t node = open.back();
            open.pop_back();
            if (index[node] <= i || std::exchange(visitor[node], head) == head) continue;
            if (loop[node] == start) loop[node] = head;
            open.insert(open.end(), nodes_[node].sources.begin(), nodes_[node].sources.end());
        }
    }
    for (size_t i = count; i-- > 1;) room[loop[order[i]]] += room[order[i]];
    next[start] = 1;
    for (size_t i = 1; i < count; ++i) {
        const uint32_t node = order[i], rank = next[loop[node]];
        next[loop[node]] += room[node];
        next[node] = rank + 1;
        nodes_[node].rank = rank, nodes_[node].rank_again = rank + room[node] - 1;
    }
}

}  // namespace ow::cpu
