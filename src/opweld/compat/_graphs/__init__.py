"""The ops behind both drop-ins for PyTorch Geometric. Importing it defines ``torch.ops.opweld_graphs``."""

from opweld.compat._graphs import sampling, searches

__all__ = ["sampling", "searches"]
