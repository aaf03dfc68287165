// The entry of a shared library, whichever compiler built it.
#pragma once

#include "cpu/library.h"

namespace ow {

class LibraryKernel : public Kernel {
  public:
    LibraryKernel(std::string name, std::unique_ptr<cpu::Library> library, bool has_grid)
        : Kernel(std::move(name), cpu::parameters_of(entry_of(*library)), has_grid),
          library_(std::move(library)),
          entry_(entry_of(*library_)) {}

  protected:
    void enter(const Call& call) const {
        const emulate::Shape shape = cpu::shape_of(call.geometry);
        library_->call(*this, call, [&] { entry_.call(call.parameters, shape); });
    }

    const std::unique_ptr<cpu::Library> library_;

  private:
    static const emulate::Entry& entry_of(const cpu::Library& library) {
        return *static_cast<const emulate::Entry*>(library.symbol("ow_entry"));
    }

    const emulate::Entry& entry_;
};

}  // namespace ow
