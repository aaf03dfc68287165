// An op of an exported library: it owns its plan, and finds its code among the contents.
#pragma once

#include <map>

#include "core/record.h"
#include "standalone/functions.h"
#include "standalone/offers.h"

namespace ow::standalone {

class Op : public Owner {
  public:
    explicit Op(const StoredOp& stored);

    const Side& side(int device) const { return stored.sides[device != host_device]; }
    bool is_replayed() const { return !stored.sides[0].examples.empty(); }

    // Null if none has these arguments.
    const Example* example(const std::vector<int64_t>& arguments, int device) const;
    // Throws `Lacking` if it has none for the device.
    const Record& record(const Example& example, int device);

    Variant build(const std::vector<int64_t>& key) override;
    void explain(const Match& call) override;
    Drawn draw(void* generator, int device) override;

    const StoredOp& stored;
    Offer offer;

  private:
    const StoredRecord& best_record(const Example& example, int device, int multiprocessors) const;

    std::map<std::vector<int64_t>, size_t> examples_;  // indices, the same for the CPU and GPUs
    std::mutex mutex_;
    std::map<std::tuple<const Example*, int, int>, Record> records_;  // by device and multiprocessors too
};

}  // namespace ow::standalone
