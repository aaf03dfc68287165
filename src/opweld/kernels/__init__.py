"""From sources and a signature to kernels that the runtime can launch. Nothing here knows torch."""
