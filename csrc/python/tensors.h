// Tensors between Python and the runtime, without the dispatcher.
#pragma once

#include "python/objects.h"
#include "torch/shim.h"

namespace ow {

// prepare_tensors(*private.TENSOR_ACCESS) says whether handles can borrow from tensors.
Ref prepare_tensors(PyObject* const* args, Py_ssize_t count);

// Whether it is exactly a Tensor or a Parameter.
bool is_plain_tensor(PyObject* object);

// Whether it is a Tensor or of a subclass.
bool is_tensor(PyObject* object);

// The address of its TensorImpl. It can be asked without the GIL.
void* impl_of(PyObject* tensor);

bool requires_gradient(PyObject* tensor);

// Whether nothing but the caller's reference can reach its memory, and it needs no gradient.
bool is_unshared(PyObject* tensor);

// A handle that borrows from a tensor. The shim's handle is the address of a pointer to a TensorImpl.
class Borrowed {
  public:
    enum class Memory {
        plain,
        none,  // it is sparse, left by a transform, or of a subclass that takes over dispatch
        lazy   // it has a pending conjugation or negation
    };

    Memory take(PyObject* tensor);
    TensorHandle handle() { return reinterpret_cast<TensorHandle>(&impl_); }
    bool is_inference() const { return is_inference_; }

  private:
    const uint64_t* impl_;
    bool is_inference_;
};

// Moves the tensor out of the handle, which is still to be deleted. Needs shim::wrap_for_python.
Ref to_python(TensorHandle tensor);

}  // namespace ow
