# Format 1 as first released, with every section and key. Never edit this folder: every later opweld must load it.
opweld_format: 1
backend: NPU
cpp_namespace: at_npu::native
all_version: [v2.1]
supported:
  - add.Tensor
official:
  - func: abs(Tensor self) -> Tensor
    op_api: [v2.1, newest]
autograd:
  - func: erfc
    npu: aclnnErfc
    backward: times_backward
symint: [sum]
quant:
tocpu: [cos]
unsupported: [sin]
custom_autograd:
  - func: times(Tensor self, Scalar factor=2) -> Tensor
    variants: function, method
    source: &cuda kernel.cu
    npu: aclnnMuls
    backward: times_backward
custom:
  - func: times_backward(Tensor grad, Scalar factor=1) -> Tensor
    source: *cuda
    threads: grad_numel
  - &picks
    func: pick(W[N, C] x, int64[M] rows) -> W[M, C] out = 0
    source: *cuda
    cpu: kernel.cpp
    entry: take
    types: {W: [float32]}
    variants: [function, {C: [2]}]
    grid: [max(M, 1), 1]
    block: C
    shared: C * sizeof(W)
    requires: N > 0
    defines: {GAIN: 10, ON: }
    include_dirs: [.]
    flags: [-DEXTRA=1]
    cpu_flags: -O1
  - <<: *picks
    func: pick_list(Tensor x, int[] rows, str note="") -> Tensor
    signature: (W[N, C] x, int64[M] rows) -> W[M, C] out
  - func: sums.out(Tensor self, int k, *, Tensor(a!) out) -> Tensor(a!)
    gen_opapi:
      out: {size: '{self.size(0), k}', dtype: at::kInt}
      exec: aclnnSums, self, k, true, 0.5, nullptr, out
  - func: sums(Tensor self, int k) -> Tensor
    gen_opapi: {structured_inherit: sums.out}
  - func: declared(Tensor x) -> Tensor
