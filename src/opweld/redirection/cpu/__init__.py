"""On a machine with no GPU, what Python asks of CUDA is done on the CPU."""
