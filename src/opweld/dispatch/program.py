from opweld.kernels.program import Program as Program
