// The control-flow graph of a kernel, learnt from its threads' traces and ordered as a warp would run it.
//
// Diverged lanes reconverge as early as possible if those that are furthest behind run first. So each node is
// ranked after all that lead to it, and a loop's next iteration after its whole body.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace ow::cpu {

class Flow {
  public:
    static constexpr uint32_t start = 0;

    // An instruction, and the place from which its function was called.
    struct Place {
        const void* code;
        uint32_t caller;

        bool operator==(const Place& other) const { return code == other.code && caller == other.caller; }
        bool operator<(const Place& other) const {
            return code != other.code ? code < other.code : caller < other.caller;
        }
    };

    // Records a step from the node `from` to a place, and returns that place's node.
    uint32_t go(uint32_t from, Place to) {
        for (const Edge& edge : nodes_[from].edges)
            if (edge.place == to) return edge.node;
        return add_edge(from, to);
    }

    // Updates the ranks. Call it after `go` and before `rank`.
    void order();

    // The priority of a step between two nodes. The lanes with the lowest rank run first.
    uint32_t rank(uint32_t from, uint32_t to) const {
        return nodes_[from].rank < nodes_[to].rank ? nodes_[to].rank : nodes_[to].rank_again;
    }

    size_t size() const { return nodes_.size(); }
    const void* code(uint32_t node) const { return nodes_[node].code; }

  private:
    struct Edge {
        Place place;
        uint32_t node;
    };
    struct Node {
        const void* code;
        std::vector<Edge> edges;
        std::vector<uint32_t> sources;
        uint32_t rank, rank_again;  // the second is for coming back to the head of a loop
    };

    uint32_t add_edge(uint32_t from, Place to);
    std::vector<uint32_t> reverse_postorder() const;

    std::vector<Node> nodes_{1};
    std::map<Place, uint32_t> numbers_;
    bool is_ordered_ = false;
};

}  // namespace ow::cpu
