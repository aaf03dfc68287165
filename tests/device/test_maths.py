"""The maths functions stay near mpmath's values, and keep C's special cases."""

import math
import os
import random

import mpmath as mp
import numpy as np
import pytest
import torch

import opweld as ow

from .expressions import DOUBLE, FLOAT, Near, check


def erfcinv(y):
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), mp.sqrt(-mp.log(y)) if y < 1 else mp.erfinv(1 - y))


# Warps take glibc's vector functions, which promise this.
VECTOR_ULPS = 4 if os.environ.get("OPWELD_CPU_ENGINE") == "warps" else 0

# Each function, with the most that CUDA's manual lets it err in either precision, in ulps.
# `a` lies in (-8, 8), `b` in (0, 1), and `c` is positive and of any size up to 1.
FUNCTIONS = {
    "exp": ("a", mp.exp, 2),
    "exp2": ("a", lambda a: 2**a, 2),
    "exp10": ("a", lambda a: 10**a, 2),
    "expm1": ("a", mp.expm1, 1),
    "log": ("c", mp.log, 1),
    "log2": ("c", lambda c: mp.log(c, 2), 1),
    "log1p": ("b", mp.log1p, 1),
    "sqrt": ("c", mp.sqrt, 0),
    "rsqrt": ("c", lambda c: 1 / mp.sqrt(c), 2),
    "rcbrt": ("c", lambda c: 1 / mp.cbrt(c), 1),
    "sin": ("a", mp.sin, 2),
    "tanh": ("a", mp.tanh, 2),
    "sinpi": ("a", mp.sinpi, 2),
    "cospi": ("a", mp.cospi, 2),
    "erf": ("a", mp.erf, 2),
    "erfinv": ("b", mp.erfinv, 5),
    "erfcinv": ("c", erfcinv, 6),
    "erfcx": ("a", lambda a: mp.exp(a * a) * mp.erfc(a), 4),
    "normcdf": ("a", mp.ncdf, 5),
    "normcdfinv": ("b", lambda b: mp.sqrt(2) * mp.erfinv(2 * b - 1), 8),
    "cyl_bessel_i0": ("a", lambda a: mp.besseli(0, a), 6),
    "cyl_bessel_i1": ("a", lambda a: mp.besseli(1, a), 6),
    "pow": ("ba", mp.power, 4),
    "atan2": ("ab", mp.atan2, 3),
    "rhypot": ("ab", lambda a, b: 1 / mp.hypot(a, b), 2),
    "norm3d": ("abc", lambda *v: mp.norm(v), 3),
    "rnorm4d": ("abca", lambda *v: 1 / mp.norm(v), 2),
}

SPECIAL_CASES = {
    "exp(-inf)": 0.0,
    "exp(inf)": math.inf,
    "exp(nan)": math.nan,
    "exp2(one * 3)": 8.0,
    "log(zero)": -math.inf,
    "log(one)": 0.0,
    "log(-one)": math.nan,
    "log(inf)": math.inf,
    "tanh(-zero)": -0.0,
    "tanh(-inf)": -1.0,
    "tanh(nan)": math.nan,
    "rsqrt(zero)": math.inf,
    "sinpi(one * 3)": 0.0,
    "cospi(one / 2)": 0.0,
    "sinpi(inf)": math.nan,
    "sincospi(one / 2, &first, &second), first - second": 1.0,
    "erfinv(-one)": -math.inf,
    "erfinv(one * 2)": math.nan,
    "erfcinv(zero)": math.inf,
    "erfcinv(one * 2)": -math.inf,
    "erfcx(inf)": 0.0,
    "normcdfinv(zero)": -math.inf,
    "norm3d(nan, inf, one)": math.inf,
    "round(one * -2.5f)": -3.0,
    "rint(one * -2.5f)": -2.0,
    "__powf(-one, one * 2)": math.nan,
}


def near(names, function, ulps):
    def reference(a, b, c):
        inputs = {"a": a, "b": b, "c": c}
        with mp.workdps(25):
            # CUDA counts from the correctly rounded value, which is itself half a place away.
            return Near(float(function(*(mp.mpf(inputs[name]) for name in names))), max(ulps, VECTOR_ULPS) + 0.5)

    return reference


def with_hidden_constants(expression):
    """Makes the constants depend on an input, so that the compiler cannot work the answer out."""
    one = "T(c > 0)"
    values = f"one = {one}, zero = one - 1, inf = one / zero, nan = inf * zero"
    return f"[&] {{ [[maybe_unused]] const T {values}; return {expression}; }}()"


@pytest.mark.parametrize("form", [FLOAT, DOUBLE], ids=lambda form: form.name)
def test_functions(device, form):
    rng = random.Random(0)
    draws = ((rng.uniform(-8, 8), rng.random(), 2 ** (form.last_place(0) * rng.random() ** 3)) for _ in range(24))
    suffix = "f" if form is FLOAT else ""
    cases = {f"{name}{suffix}({', '.join(row[0])})": near(*row) for name, row in FUNCTIONS.items()}
    for expression, value in SPECIAL_CASES.items():
        cases[with_hidden_constants(expression)] = lambda value=value: value
    check(device, form, cases, [tuple(map(form.round, row)) for row in draws])


def test_vectorised_functions_over_all_magnitudes(device):
    module = ow.Module("""
    __global__ void sweep(const float* x, float* e, float* e2, float* ln, float* th) {
        int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
        const float a = x[i];
        e[i] = expf(a), e2[i] = exp2f(a), ln[i] = logf(a), th[i] = tanhf(a);
    }""")
    x = np.random.default_rng(0).integers(0, 2**32, 2**19, dtype=np.uint32).view(np.float32)
    out = torch.empty(4, len(x), device=device)
    module.sweep[len(x) // 256, 256](torch.from_numpy(x).to(device), *out)
    functions = {np.exp: 2, np.exp2: 2, np.log: 1, np.tanh: 2}
    for (function, ulps), got in zip(functions.items(), out.cpu().numpy(), strict=True):
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(got[~finite], expected[~finite])
        assert (abs(got[finite] - expected[finite]) <= ulps * np.spacing(abs(expected[finite]))).all(), function
