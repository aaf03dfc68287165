"""Times Jittor's calls in a process of its own, under `jittor` or `opweld.jittor`. It imports only that one.

Reads `trial number` lines, and answers each with the seconds taken and the result. The number goes into the
source, so no cache has seen it.
"""

from __future__ import annotations

import importlib
import json
import sys
import time
from typing import Any

ANSWER = "answer "
VALUES = [0.0, 1.0, 2.0, 3.0]

_LOOP = "for (int i = 0; i < in0_shape0; i++) @out(i) = %s + %d.0 * 0;"
_HEADER = """
struct Twice%(n)dOp : Op {
    Var* x;
    Var* y;
    Twice%(n)dOp(Var* x);
    const char* name() const override { return "twice%(n)d"; }
    DECLARE_jit_run;
};
"""
_SOURCE = """
#ifndef JIT
Twice%(n)dOp::Twice%(n)dOp(Var* x) : x(x) { y = create_output(x->shape, x->dtype()); }
void Twice%(n)dOp::jit_prepare(JK& jk) { add_jit_define(jk, "T", x->dtype()); }
#else
void Twice%(n)dOp::jit_run() {
    for (index_t i = 0; i < x->num; i++) y->ptr<T>()[i] = 2 * x->ptr<T>()[i];
}
#endif
"""


def _trial(jt: Any, x: Any, name: str, number: int) -> tuple[float, Any]:
    source = _LOOP % ("std::exp(@in0(i))" if name == "maths" else "2 * @in0(i)", number)

    def work() -> Any:
        if name == "custom":
            return jt.compile_custom_op(_HEADER % {"n": number}, _SOURCE % {"n": number}, f"twice{number}")(x)
        return jt.code(x.shape, x.dtype, [x], cpu_src=source)

    calls = 1
    if name == "call":
        calls = 2000
        work().sync()
    start = time.perf_counter()
    for _ in range(calls):
        result = work()
        result.sync()
    return (time.perf_counter() - start) / calls, result.numpy().tolist()


def _serve(module: str) -> None:
    jt = importlib.import_module(module)
    x = jt.array(VALUES).detach()
    for line in sys.stdin:
        name, number = line.split()
        print(f"\n{ANSWER}{json.dumps(_trial(jt, x, name, int(number)))}", flush=True)


if __name__ == "__main__":
    _serve(sys.argv[-1])
