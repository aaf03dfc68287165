custom:
  - func: frozen::put(Tensor x, Scalar value, str note="") -> Tensor
    types: {T: [float32]}
    source: put.cu
