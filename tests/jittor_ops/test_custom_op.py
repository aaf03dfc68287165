import gc
import inspect

import numpy as np
import pytest
import torch

import opweld as ow
import opweld.jittor as jt
from opweld.frontends.jittor import jit_key

from .programs import MOMENTS_HEADER, MOMENTS_SOURCE, PRODUCT_HEADER, PRODUCT_SOURCE, RAMP_HEADER, RAMP_SOURCE

PREPARE = 'void RampOp::jit_prepare(JK& jk) { add_jit_define(jk, "T", result->dtype()); }'


@pytest.fixture(scope="module")
def ramp():
    return jt.compile_custom_op(RAMP_HEADER, RAMP_SOURCE, "ramp", warp=False)


@pytest.fixture(scope="module")
def moments():
    return jt.compile_custom_op(MOMENTS_HEADER, MOMENTS_SOURCE, "row_moments")


@pytest.fixture(scope="module")
def product():
    return jt.compile_custom_op(PRODUCT_HEADER, PRODUCT_SOURCE, "product", warp=False)


def test_a_result_is_a_tensor_that_fetches_as_numpy(ramp):
    result = ramp([3, 4, 5], "float")
    assert isinstance(result, torch.Tensor) and result.dtype == torch.float32
    assert isinstance(result.fetch_sync(), np.ndarray)
    np.testing.assert_array_equal(result.fetch_sync(), np.arange(60).reshape(3, 4, 5))


def test_each_set_of_defines_has_its_build(ramp):
    assert ramp([2]).dtype == torch.float32
    assert torch.equal(ramp(dtype=torch.int64, shape=(300,)), torch.arange(300))
    assert ramp([0, 3]).shape == (0, 3)


def test_use_cuda_runs_the_cuda_source_on_whatever_there_is(ramp):
    jt.flags.use_cuda = 1
    result = ramp([100], "float")
    assert result.is_cuda == jt.compiler.has_cuda == torch.cuda.is_available()
    np.testing.assert_array_equal(result.fetch_sync(), -np.arange(100))


@pytest.mark.parametrize(
    "prepare",
    [
        'void RampOp::jit_prepare() { add_jit_define("T", result->dtype()); }',
        "void RampOp::jit_prepare(JK& jk) { jk << _CS(\"[T:\") << result->dtype() << ']'; }",
    ],
)
def test_older_spellings_of_jit_prepare(prepare):
    assert PREPARE in RAMP_SOURCE
    op = jt.compile_custom_op(RAMP_HEADER, RAMP_SOURCE.replace(PREPARE, prepare), "ramp", warp=False)
    assert torch.equal(op([5], "int"), torch.arange(5, dtype=torch.int32))


def test_the_key_as_jittor_reads_it():
    key = "«T:float32«N=1f«M=-a«FLAG«HALF:itof(0x3fe0000000000000)"
    assert jit_key.defines("op", key) == {"T": "float32", "N": "31", "M": "-10", "FLAG": "", "HALF": "(0.5)"}
    for bad in ("T float32", "«T:a\n#include <x>", "«N=z", "«T:a\\"):
        with pytest.raises(ow.CompileError, match="not a define"):
            jit_key.defines("op", bad)


@pytest.mark.parametrize("power", [2, 11])
def test_inputs_scalars_several_outputs_and_infer_shape(moments, power, device):
    x = torch.randn(7, 5, dtype=torch.float64, device=device).T
    sums, positives = moments(x, power, scale=0.5)
    torch.testing.assert_close(sums, (x**power).sum(1) / 2)
    assert torch.equal(positives, (x.flatten() > 0).nonzero()[:, 0].int())


def test_a_failed_check_names_its_line(moments):
    with pytest.raises(
        ow.KernelError, match=r"row_moments: \S*programs\.py:\d+: check failed.*expected a matrix, got \[4,\]"
    ):
        moments(torch.zeros(4))


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((), {}, TypeError, r"expected the arguments \(Var\* x, int power=2, double scale=1.0\)"),
        ((torch.ones(1, 1),), {"pow": 1}, TypeError, "got 1 by position, pow"),
        (([[1.0]],), {}, TypeError, "'x' must be a tensor"),
        ((torch.ones(1, 1), 1.5), {}, TypeError, "'power' is int, got float"),
        ((torch.ones(1, 1), 2**31), {}, ValueError, "cannot hold"),
        ((torch.ones(1, 1, dtype=torch.complex64),), {}, TypeError, "complex64"),
    ],
)
def test_wrong_arguments(moments, arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        moments(*arguments, **keywords)


def test_an_unknown_dtype_is_named(ramp):
    with pytest.raises(TypeError, match="float33"):
        ramp([2], "float33")


def test_grad_builds_on_other_ops_to_any_order(product, device):
    a, b = (torch.randn(6, dtype=torch.float64, device=device, requires_grad=True) for _ in range(2))
    torch.testing.assert_close(product(a, b), a * a * b)
    assert torch.autograd.gradcheck(product, (a, b))
    assert torch.autograd.gradgradcheck(product, (a, b))


def test_without_grad_a_backward_is_an_error(moments):
    sums, _ = moments(torch.ones(2, 2, dtype=torch.float64, requires_grad=True))
    with pytest.raises(ow.KernelError, match=r"defines no grad\(\)"):
        sums.sum().backward()


def test_checked_mode_finds_an_overrun(product):
    a = torch.randn(8, dtype=torch.float64)
    with ow.checked():
        torch.testing.assert_close(product(a, a), a**3)
        with pytest.raises(ow.KernelError, match=r"'input1'"):
            product(a, a[:4].clone())


def test_checked_mode_finds_an_output_that_nobody_wrote():
    header = (
        'struct LazyOp : Op { Var* out; LazyOp(int n); const char* name() const { return "lazy"; } DECLARE_jit_run; };'
    )
    source = """#ifndef JIT
    LazyOp::LazyOp(int n) { out = create_output({n}, ns_int32); }
    #else
    void LazyOp::jit_run() { out->ptr<int>()[0] = 0xfbfbfbfb; }
    #endif"""
    lazy = jt.compile_custom_op(header, source, "lazy")
    with ow.checked():
        assert lazy(1).item() == 0xFBFBFBFB - 2**32
        with pytest.raises(ow.KernelError, match="lazy: nobody wrote 2 of the 3 elements of output 0"):
            lazy(3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_tracer_is_refused(product):
    with pytest.raises(ValueError, match=r"product: torch\.jit\.trace cannot record"):
        torch.jit.trace(lambda a: product(a, a), torch.ones(2, dtype=torch.float64))


@pytest.fixture(scope="module")
def tally():
    header = """
    struct TallyOp : Op {
        Var* out;
        TallyOp(vector<Var*>&& parts, const string& word, vector<int> weights={}, bool twice=false);
        TallyOp(Var* x, string other);
        ~TallyOp();
        const char* name() const override { return "tally"; }
        void run() override;
        float total;
    };"""
    source = """
    static int alive;
    TallyOp::TallyOp(vector<Var*>&& parts, const string& word, vector<int> weights, bool twice) {
        alive++;
        total = word.size();
        for (int weight : weights) total += weight;
        total *= 1 + twice;
        out = create_output({2}, "float32");
    }
    TallyOp::TallyOp(Var* x, string other) {
        forward(get_op_info(other.c_str()).get_constructor<VarPtr, Var*, NanoString>()(x, ns_exp));
        alive++;
    }
    TallyOp::~TallyOp() { alive--; }
    void TallyOp::run() {
        for (Var* part : inputs()) total += part->ptr<float>()[0];
        out->ptr<float>()[0] = total;
        out->ptr<float>()[1] = alive;
    }"""
    return jt.compile_custom_op(header, source, "tally")


def test_run_without_jit_and_every_kind_of_argument(tally):
    parts = [torch.tensor([100.0]), torch.tensor(1000.0)]
    assert tally(parts, "four")[0] == 1104
    assert tally(parts, "«", [3, 5], True)[0] == 1120


def test_an_op_object_dies_with_its_graph(tally):
    gc.collect()
    kept = tally([torch.ones(1, requires_grad=True)], "")
    assert tally([], "")[1] == 2
    del kept
    assert tally([], "")[1] == 1


def test_forwarding_to_another_op(tally):
    x = torch.randn(3, requires_grad=True)
    torch.testing.assert_close(jt.grad(tally(x, "unary"), x), x.exp())
    with pytest.raises(ow.Error, match=r"'cudnn_conv', which opweld\.jittor lacks"):
        tally(x, "cudnn_conv")


def test_a_compile_error_leads_with_the_users_line():
    line = inspect.currentframe().f_lineno
    header = """
    struct BrokenOp : Op {
        BrokenOp(Var* x);
        const char* name() const override { return "broken"; }
    };"""
    source = """
    #include "executor.h"
    BrokenOp::BrokenOp(Var* x) {}"""
    with pytest.raises(ow.CompileError) as caught:
        jt.compile_custom_op(header, source, "broken")
    assert str(caught.value).replace("'", "").startswith(f"{__file__}:{line + 7}: error: executor.h")
    with pytest.raises(ow.CompileError) as caught:
        jt.compile_custom_op(header, source, "mended")
    assert str(caught.value).startswith(f"{__file__}:{line + 2}: error: the header declares no constructor of MendedOp")


def test_what_cannot_be_passed_is_named():
    with pytest.raises(ow.CompileError, match="cannot pass 'slices', of type VarSlices"):
        jt.compile_custom_op("struct CutOp : Op { CutOp(Var* x, VarSlices&& slices); };", "", "cut")
    with pytest.raises(ValueError, match="an op's name"):
        jt.compile_custom_op("", "", "../x")
