"""On a machine with no GPU, these patches map Python's CUDA calls to the CPU."""
