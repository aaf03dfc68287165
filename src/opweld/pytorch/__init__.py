"""From a signature and its kernels to a torch op."""

from opweld.pytorch import gate as gate  # importing it connects the runtime to torch
