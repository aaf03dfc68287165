import pytest
import torch


@pytest.fixture
def compiled(device):
    """Inductor's C++ takes too long on the CPU; what comes before it is the same."""
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    return lambda function, **options: torch.compile(function, backend=backend, fullgraph=True, **options)


@pytest.fixture
def captured():
    """Captures a function in a CUDA graph, and gives the graph and what the function returned."""

    def capture(function):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            returned = function()
        return graph, returned

    return capture
