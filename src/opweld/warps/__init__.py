"""The warp engine: a compiler from the code of one CUDA thread to that of a block of warps, each a vector."""
