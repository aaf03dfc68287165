"""A process that has torch but no opweld and no compiler. It loads libraries and calls their ops, as it is told."""

import ctypes
import io
import os
import pickle
import sys

import torch

sys.modules["opweld"] = None


def load(path):
    torch.ops.load_library(path)
    problems = ctypes.CDLL(path).opweld_register
    problems.restype = ctypes.c_char_p
    return (problems() or b"").decode()


def call(name, *arguments):
    """Gives the results, and the arguments as they are afterwards."""
    space, op = name.split("::")
    torch.manual_seed(0)
    return getattr(getattr(torch.ops, space), op)(*arguments), arguments


def run(script, *arguments):
    exec(script, names := {"torch": torch, "arguments": arguments})
    return names["result"]


with os.fdopen(int(sys.argv[1]), "wb") as answers:
    while request := pickle.load(sys.stdin.buffer):
        function, *given = torch.load(io.BytesIO(request), weights_only=False)
        try:
            answer = None, globals()[function](*given)
        except Exception as error:
            answer = str(error), None
        torch.save(answer, stream := io.BytesIO())
        pickle.dump(stream.getvalue(), answers)
        answers.flush()
