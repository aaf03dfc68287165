"""Legal definitions and calls that would give wrong results in silence, and their harmless twins."""

import contextlib
import warnings

import pytest
import torch

import opweld as ow

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"


@contextlib.contextmanager
def silent():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.mark.parametrize(
    ("signature", "before", "body", "sign"),
    [
        ("(float32[N] x) -> float32[] y = 0", "", f"{INDEX} if (i < N) atomicAdd(y, x[i]);", "index with N"),
        ("(int32[N] x, int K) -> int32[K] y = 0", "", f"{INDEX} if (i >= x_numel) return; y[x[i]] = 1;", "x_numel"),
        ("(float32[B, D] x) -> float32[B] y = 0", "", f"{INDEX} if (i < B * D) atomicAdd(y + i / D, x[i]);", "with D"),
        ("(float32[N] x, int n) -> bool[1] y = 0", "", f"{INDEX} if (n > i && x[i]) *y = 1;", "index with n"),
        ("(float32[...] x) -> float32[1] y = 0", "", "atomicAdd(y, x[threadIdx.x]);", "uses atomicAdd"),
        (
            "(float32[N] x) -> float32[1] y = 0",
            "__device__ int me() { return blockIdx.x * blockDim.x + threadIdx.x; }",
            "const auto i = me(); if (i < N && x[i]) *y = 1;",
            "index with N",
        ),
        (
            "(float32[N] x) -> float32[N] y",
            "__device__ int row() { return blockIdx.y; }",
            "y[row()] = 0;",
            "blockIdx.y",
        ),
        ("(float32[N] x) -> float32[N] y", "#define ROW (threadIdx.y)\n", "y[ROW] = 0;", "threadIdx.y"),
        (
            "(float32[N] x) -> float32[N] y",
            "__device__ void b() { __syncthreads(); } struct A { __device__ void a() { b(); } };",
            "A().a();",
            "__syncthreads",
        ),
    ],
)
def test_a_default_launch_that_cannot_be_meant(signature, before, body, sign):
    definition = f"warned::f{signature}", f"{before} __global__ void f() {{ {body} }}"
    with pytest.warns(UserWarning, match=f"{sign}, but has the default launch") as warned:
        ow.op(*definition)
    assert [warning.filename for warning in warned] == [__file__]
    with silent():
        ow.op(*definition, threads="x_numel")


def test_a_helper_in_a_header_counts(tmp_path):
    (tmp_path / "rows.h").write_text("__device__ inline int row() { return blockIdx.y; }")
    source = '#include "rows.h"\n__global__ void f() { row(); }'
    with pytest.warns(UserWarning, match=r"uses blockIdx\.y"):
        ow.op("warned::f(float32[N] x) -> ()", source, include_dirs=[tmp_path])


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(T[...] x) -> T[...] y", f"{INDEX} if (i < x_numel) y[i] = x[i];"),
        ("(float32[N] x, int n) -> float32[N] y", f"{INDEX} if (i < n) y[i] = x[i];"),
        ("(float32[B, D] x) -> float32[B] y", f"{INDEX} if (i < B) for (int d = 0; d < D; ++d) y[i] = x[i * D + d];"),
        ("(float32[N] x, int32[M] j) -> float32[M] y", f"{INDEX} if (i < M && j[i] < N) y[i] = x[j[i]];"),
        ("(float32[N] x, int k) -> float32[N * k] y", f"{INDEX} if (i < N * k) y[i] = x[i / k];"),
        ("(float32[N] x, int k) -> float32[N + k] y", f"{INDEX} if (i < y_numel) y[i] = i < N ? x[i] : 0;"),
        (
            "(float32[N] x) -> float32[] y = 0",
            f"{INDEX} for (; i < N; i += gridDim.x * blockDim.x) atomicAdd(y, x[i]);",
        ),
        ("(float32[N] x, int32[1]! n) -> float32[N] y", f"{INDEX} if (i < N) y[i] = x[i], atomicAdd(n, 1);"),
    ],
)
def test_a_default_launch_that_is_right(signature, body):
    unused = "__device__ int unused() { return blockIdx.y; }"
    with silent():
        ow.op(f"warned::f{signature}", f"{unused} __global__ void f() {{ {body} }}")


def strided(name, kind="declared"):
    signature = f"warned::first(float32[S, D] x, int {name}) -> float32[1] y"
    if kind == "host_side":
        return ow.op(signature)(lambda x: x[0, :1])
    return ow.op(signature, "__global__ void first(const float* x, float* y) { *y = *x; }", grid=1, block=1)


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [("stride", 16, "host_side"), ("lda", 16, "declared"), ("pitch", 64, "declared"), ("s0", 16, "declared")],
)
def test_a_stride_that_the_copy_does_not_have(name, value, kind, route):
    op, x = route(strided(name, kind)), torch.ones(12, 8)[::2, :4]
    with silent():
        op(x.contiguous(), value)
        op(x, 4)  # the copy's own
    with pytest.warns(UserWarning, match=f"a copy, which '{name}' does not describe.*ow::Tensor") as warned:
        op(x, value)
        op(x, value)
    assert [warning.filename for warning in warned] == [__file__]


def test_a_number_that_equals_a_stride_by_chance():
    with silent():
        strided("k")(torch.ones(8, 8)[:, ::2], 2)
        strided("k")(torch.ones(8, 9).t(), 9)


def test_a_large_view_that_is_copied_out_and_back(source):
    add_into = ow.op("warned::add_into(float32[...]! acc, float32[...] x) -> ()", source)
    cache, x = torch.zeros(1024, 64), torch.ones(1024, 32)
    with silent():
        add_into(cache[:4, :32], x[:4])
        ow.testing.check(add_into, torch.Tensor.add_, x.clone(), x)
    with pytest.warns(UserWarning, match="'acc' is not contiguous.*out and back.*ow::Tensor") as warned:
        add_into(cache[:, :32], x)
        add_into(cache[:, :32], x)
    assert len(warned) == 1 and cache.sum() == 2 * x.numel() + 128
