backend: NPU
supported:
  - mul.Tensor
  - func: add.Tensor
    npu: aclnnAdd
official:
  - func: mul.Scalar(Tensor self, Scalar other) -> Tensor
    gen_opapi:
      out: {size: self, dtype: self}
      exec: aclnnMuls
  - func: cat.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)
    structured: true
    gen_opapi: {exec: aclnnCat}
  - func: _softmax_backward_data.out
    structured: True
    gen_opapi: {exec: 'aclnnAddCustom, grad_output, output, grad_input'}
autograd:
  - func: erf
    npu: aclnnAddCustom, self, self, out
    backward: twice
custom:
  - func: twice(Tensor grad) -> Tensor
    npu: aclnnAddCustom, grad, grad, out
  - func: npu_builtin(Tensor x) -> Tensor
  - func: echo(Tensor x, Tensor? absent, int k, float? r, bool b, str text, ScalarType t, Scalar s, int[] ints,
      float[] reals, bool[] flags, Tensor[] tensors, Scalar[] scalars, *, int count=9) -> Tensor
    gen_opapi:
      seen: {size: '{count}', dtype: at::kDouble}
      exec: aclnnEcho, x, absent, k, r, b, text, t, s, ints, reals, flags, tensors, scalars, seen
  - func: times.out(Tensor self, Scalar factor, *, Tensor(a!) out) -> Tensor(a!)
    gen_opapi:
      out: {size: self, dtype: self}
      exec: aclnnMuls
  - func: times(Tensor self, Scalar factor) -> Tensor
    gen_opapi: {structured_inherit: times.out}
    backward: times_backward
  - func: times_(Tensor(a!) self, Scalar factor) -> Tensor(a!)
    gen_opapi: {structured_inherit: times.out}
  - func: times_backward(Tensor grad, Scalar factor) -> Tensor
    npu: aclnnMuls
  - func: join(Tensor[] parts, int rows) -> Tensor
    gen_opapi:
      out: {size: '{rows, 2}', dtype: 'parts[0]'}
      exec: aclnnCat, parts, 0, out
  - func: row_sums(Tensor x, int[] dims, ScalarType dtype=float) -> Tensor
    signature: (T[N, C] x, U[0] dtype) -> U[N] sums
    types: {U: [float32, float64]}
    npu: aclnnReduceSum, x, dims, false, dtype, sums
  - func: pair(T[N] x, T[N] y) -> T[N] z
    npu: aclnnAddCustom
  - func: checked_times(Tensor x, Scalar factor) -> Tensor
    types: {T: float32}
    npu: aclnnMuls
  - func: absent(Tensor x) -> Tensor
    npu: aclnnAbsent
