import inspect

import numpy as np
import pytest
import torch

import opweld as ow
import opweld.jittor as jt
from opweld.frontends.jittor import code_unit
from opweld.frontends.jittor.builds import UnitKernels
from opweld.frontends.jittor.unit import Unit
from opweld.kernels.targets import backend_named
from opweld.source.text import Caller
from opweld.toolchain import nvcc

DOUBLE = "for (int i = 0; i < in0_shape0; i++) for (int j = 0; j < in0_shape1; j++) @out(i, j) = 2 * @in0(i, j);"

EACH = """
    // A kernel may follow a comment.
    __device__ inline int first() { return blockIdx.x * blockDim.x + threadIdx.x; }
    __global__ static void each(@ARGS_DEF) {
        @PRECALC
        int i = first();
        if (i < in0_shape0)
            for (int j = 0; j < in0_shape1; j++) %s;
    }
    each<<<in0_shape0 / 32 + 1, 32>>>(@ARGS);
"""


def double(x):
    return jt.code(x.shape, x.dtype, [x], cpu_src=DOUBLE)


def scaled_rows(x, scale):
    return jt.code(
        x.shape,
        x.dtype,
        [x, scale],
        cuda_src=EACH % "@out(i, j) = @in0(i, j) * @in1(i)",
        cuda_grad_src=[
            EACH % "@out(i, j) = @dout(i, j) * @in1(i)",
            EACH % "@out(i) = (j ? @out(i) : 0) + @dout(i, j) * @in0(i, j)",
        ],
    )


def test_cpu_source_takes_any_layout_and_device(device):
    x = torch.randn(6, 9, device=device)
    for view in (x, x.T, x[1:, 1:], x[:1].expand(3, 9), x[:0], torch._neg_view(x)):
        assert torch.equal(double(view), 2 * view)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bfloat16])
def test_a_build_for_each_dtype(dtype):
    x = torch.arange(6).view(2, 3).to(dtype)
    source = DOUBLE.replace("2 * @in0(i, j)", "out_type(2 * float(@in0(i, j)))")
    assert torch.equal(jt.code(x.shape, dtype, [x], source), 2 * x)


def test_one_line_may_be_called_with_any_kind_of_tensor():
    def rank_and_width(x, shape=(2,)):
        return jt.code(shape, "int", [x], "out_p[0] = 10 * in0_dim + out_dim, out_p[1] = sizeof(in0_type);").flatten()

    assert rank_and_width(torch.tensor(1.0)).tolist() == [11, 4]
    assert rank_and_width(torch.ones(1, 1)).tolist() == [21, 4]
    assert rank_and_width(torch.ones(1, 1, dtype=torch.int8)).tolist() == [21, 1]
    assert rank_and_width(torch.ones(1, 1), shape=[2, 1]).tolist() == [22, 4]
    with pytest.raises(TypeError, match="are dense"):
        rank_and_width(torch.ones(1, 1).to_sparse())


def test_cuda_source_alone_runs_anywhere_with_gradients(device):
    x = torch.randn(40, 3, dtype=torch.float64, device=device, requires_grad=True)
    scale = torch.randn(40, dtype=torch.float64, device=device, requires_grad=True)
    torch.testing.assert_close(scaled_rows(x, scale), x * scale[:, None])
    assert torch.autograd.gradcheck(scaled_rows, (x, scale), fast_mode=True)


def test_checked_mode_names_the_line_and_the_tensor():
    line = inspect.currentframe().f_lineno
    source = """
        __global__ void shift(@ARGS_DEF) {
            @PRECALC
            @out(threadIdx.x) = @in0(threadIdx.x + 1);
        }
        shift<<<1, out_shape0>>>(@ARGS);
    """
    x = torch.arange(5.0)
    with ow.checked():
        assert torch.equal(jt.code([4], "float32", [x], cuda_src=source), x[1:])
        with pytest.raises(ow.KernelError, match=rf"^{__file__}:{line + 4}: .*'in0'"):
            jt.code([5], "float32", [x], cuda_src=source)


def test_which_source_runs(device):
    def which(x):
        cuda_src = "__global__ void two(@ARGS_DEF) { @out(0) = 2; } two<<<1, 1>>>(@ARGS);"
        return jt.code([], "int", [x], cpu_src="@out(0) = 1;", cuda_src=cuda_src).tolist()

    assert which(torch.tensor(0.0, device=device)) == [1 if device == "cpu" else 2]
    with ow.emulate():
        assert which(torch.zeros(1)) == [2]
    with jt.flag_scope(use_cuda=1):
        assert which(torch.zeros(1)) == [2]
    with jt.flag_scope(use_cuda=2), pytest.raises(ValueError, match="no CUDA source"):
        double(torch.zeros(1, 1))


def test_gradients_of_several_outputs_add_up():
    def both(x, unused):
        return jt.code(
            [x.shape, x.shape],
            [x.dtype, x.dtype],
            [x, unused],
            cpu_src="for (int i = 0; i < in0_shape0; i++) @out0(i) = exp(@in0(i)), @out1(i) = 3 * std::exp(@in0(i));",
            cpu_grad_src=["for (int i = 0; i < in0_shape0; i++) @out(i) = @dout(i) * @pout(i);"],
        )

    x, unused = jt.random([5]), jt.random([2])
    a, b = both(x, unused)
    dx, dunused = jt.grad(a + 2 * b, [x, unused])
    torch.testing.assert_close(dx, 7 * x.exp())
    assert torch.equal(dunused, torch.zeros(2))
    torch.testing.assert_close(jt.grad(b, x), 3 * x.exp())
    with pytest.raises(ow.Error, match="cannot be differentiated again"):
        dx.sum().backward()


def test_a_missing_gradient_is_an_error():
    with pytest.raises(ow.Error, match="no cpu_grad_src or cuda_grad_src"):
        double(jt.random([2, 2])).sum().backward()
    with pytest.raises(ow.Error, match=r"torch\.func"):
        torch.vmap(double)(torch.ones(2, 2, 2))


def test_function():
    class Scaled(jt.Function):
        def execute(self, x, factor):
            self.factor = factor
            return double(x) * factor, x + 1

        def grad(self, first, second):
            assert second is None
            return double(first) * self.factor

    x = jt.random([2, 3])
    first, _ = Scaled.apply(x, 5)
    torch.testing.assert_close(first, 10 * x)
    assert torch.equal(jt.grad(first, x), torch.full((2, 3), 10.0))


def test_torch_compile_runs_it_between_graphs():
    x = torch.randn(2, 3)
    torch.testing.assert_close(torch.compile(lambda x: double(x + 1).sin(), backend="eager")(x), (2 * x + 2).sin())


def test_upper_bounds_aliases_and_data():
    def above(x, rows, **data):
        source = """
            @alias(size, out0)
            int count = 0;
            for (int i = 0; i < shape_shape0 && count < -size_shape0; i++)
                if (@shape(i) > data["limit"]) @size(count++) = @shape(i);
            if (!data.count("forget")) size->set_shape({count + data.count("too \\"many\\"")});
        """
        return jt.code(
            [-rows], x.dtype, [x], cpu_header="@alias(shape, in0) @alias(out, out0)", cpu_src=source, data=data
        )

    x = jt.array([4, -1, 7, 0, 2])
    assert x.dtype == torch.int32
    assert (above(x, 5, limit=0).data == [4, 7, 2]).all()
    assert above(x, 5, limit=4.5).tolist() == [7]
    assert above(x, 5, limit=9).shape == (0,)
    with pytest.raises(ow.Error, match="set_shape was not called"):
        above(x, 5, limit=0, forget=1)
    with pytest.raises(ow.Error, match="larger than output 0"):
        above(x, 2, limit=0, **{'too "many"': 1})
    with pytest.raises(ow.KernelError, match='data has no "limit"'):
        above(x, 5)


def test_writing_in_place(device):
    def add_to(total, x):
        return jt.code([x], [total], cpu_src="for (int i = 0; i < out_shape0; i++) @out(i) += @in0(i);")

    table, x = torch.ones(3, 2, device=device), torch.arange(3.0, device=device)
    (result,) = add_to(table[:, 1], x)
    assert table.tolist() == [[1, 1], [1, 2], [1, 3]] and result.tolist() == [1, 2, 3]
    loss = (jt.random([3]).to(device) * x).sum()
    add_to(x, x)
    assert x.tolist() == [0, 2, 4]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="autograd computed"):
        add_to(jt.random([3]) * 2, x.cpu())


def test_the_standard_library_needs_no_include(capfd):
    source = """
        vector<float> values(in0_p, in0_p + in0->num);
        std::sort(values.begin(), values.end());
        @out(0) = values[values.size() / 2] * FACTOR;
        LOGi << "shape" << in0->shape;
    """
    with jt.flag_scope(compile_options={"FLAGS: -DFACTOR=10 ": 1}):
        median = jt.code([1], np.float64, [jt.array([9.0, 1.0, 4.0])], cpu_src=source)
    assert median.item() == 40 and median.dtype == torch.float64
    assert capfd.readouterr().err == "shape [3,]\n"


def test_macros_see_only_the_branch_that_is_taken_and_what_is_defined_so_far():
    header = """
        #ifdef JIT_cpu
        @define(SIDE, 1)
        #else
        @define(SIDE, 2)
        #endif
        #define EARLIER
    """
    source = """
        @out(0) = @SIDE, @out(1) = @is_def(EARLIER), @out(2) = @is_def(LATER);
        #define LATER
    """
    assert jt.code(shape=[3], dtype="int", cpu_header=header, cpu_src=source).tolist() == [1, 1, 0]


def test_each_form_by_keyword():
    x = torch.arange(6.0).view(2, 3)
    (made,) = jt.code(shapes=[x.shape], dtypes=[x.dtype], inputs=[x], cpu_src=DOUBLE)
    assert type(made) is jt.Var and torch.equal(made, 2 * x)
    jt.code([x + 1], outputs=[made], cpu_src=DOUBLE)
    assert torch.equal(made, 2 * x + 2)


def test_what_is_fetched_is_a_copy():
    x = jt.zeros(2, 3, "int")
    fetched = x.fetch_sync()
    x += 1
    assert fetched.dtype == np.int32 and fetched.tolist() == [[0] * 3] * 2


def test_an_array_of_a_tensor_keeps_its_dtype_and_its_graph():
    x = jt.random([2], "float64")
    copy = jt.array(3 * x)
    assert copy.dtype == torch.float64 and jt.grad(copy, x).tolist() == [3, 3]
    assert jt.array(np.ones(2)).dtype == torch.float32
    assert jt.array([0.1], "float64").item() == 0.1


def test_the_module_lists_only_jittors_names():
    assert {name for name in vars(jt) if not name.startswith("_")} == set(jt.__all__) < set(dir(jt))


def test_errors_lead_with_the_users_line():
    line = inspect.currentframe().f_lineno
    header = """
        /* A comment
           of two lines. */
        @alias(x, in0)
        inline int broken() { return MISSING_IN_HEADER; }
    """
    source = """
        @for(i, 0, 3,
            @out(@i) = 0;
        )
        @out(0) = missing_in_body;
    """
    bad_macro = """
        int fine;
        @in0(0, 0);
    """
    unclosed = """
        if (true) {
            @out(0) = 1;
    """
    cases = [
        (header, source, 5, "MISSING_IN_HEADER"),
        ("", source, 11, "missing_in_body"),
        ("", bad_macro, 15, "@in0 takes 1 indices"),
        ("", unclosed, 17, ""),
    ]
    for cpu_header, cpu_src, offset, word in cases:
        with pytest.raises(ow.CompileError) as caught:
            jt.code([3], "float", [torch.ones(3)], cpu_header=cpu_header, cpu_src=cpu_src)
        headline = str(caught.value).split("\n")[0]
        assert headline.startswith(f"{__file__}:{line + offset}: error:") and word in headline


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jt.code([1], "float"), TypeError, "needs cpu_src"),
        (lambda: jt.code([1], cpu_src=";"), TypeError, r"expected code\(shape"),
        (lambda: jt.code([1], "float", src=";"), TypeError, "jt.code got an unexpected keyword argument 'src'"),
        (lambda: jt.code([1], "quad", cpu_src=";"), TypeError, "'quad'"),
        (lambda: jt.code([1.5], "float", cpu_src=";"), TypeError, "expected a shape"),
        (lambda: jt.code([1, -2], "float", cpu_src=";"), ValueError, "only the first size"),
        (lambda: jt.code([[1], [1]], ["float"], cpu_src=";"), ValueError, "2 shapes and 1 dtypes"),
        (lambda: jt.code([1], "float", torch.ones(1), cpu_src=";"), TypeError, "inputs is a list"),
        (lambda: jt.code([1], "float", [torch.ones(1).to_sparse()], cpu_src=";"), TypeError, "are dense"),
        (lambda: jt.code([1], "float", cpu_src=[";"]), TypeError, "cpu_src is C.. text, not list"),
        (lambda: jt.code([1], "float", [np.ones(1)], cpu_src=";"), TypeError, r"inputs\[0\] must be a tensor"),
        (lambda: jt.code([1], "float", [torch.ones(1, device="meta")], cpu_src=";"), ValueError, "got meta"),
        (lambda: jt.code([1], "float", [torch.ones(1)] * 200, cpu_src=";"), ValueError, "at most"),
        (lambda: jt.code([1], "float", cpu_src=";", cpu_grad_src=";"), TypeError, "is a list"),
        (lambda: jt.code([1], "float", cpu_src=";", data={"x": "1"}), TypeError, "names to numbers"),
        (lambda: jt.code([1], "float", cpu_src="@python.os.getcwd() {}"), ow.CompileError, "does not take @python"),
        (lambda: jt.nn, AttributeError, "does not have Jittor's 'nn'"),
        (lambda: setattr(jt.flags, "lazy_execution", 0), AttributeError, "flags.lazy_execution"),
        (lambda: setattr(jt.flags, "compile_options", {"unroll": 1}), ValueError, "'unroll'"),
        (lambda: setattr(jt.ones([1]), "compile_options", {}), ow.Error, "flag_scope"),
        (lambda: jt.grad(jt.random([1]), jt.ones([1])), ValueError, "target 0 was not tracked"),
        (lambda: jt.grad(jt.ones([1]), jt.random([1])), ValueError, "loss was not tracked"),
    ],
)
def test_what_is_not_taken_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_cuda_source_builds_for_a_gpu():
    try:
        nvcc.find()
    except ow.ToolchainError:
        pytest.skip("needs nvcc")
    halves = (code_unit.Operand("float16", 2),)
    layout = code_unit.Layout(halves, halves, ("x",), "int", False, ())
    texts = Unit.of_parts({"header": "", "src": EACH % "@out(i, j) = @in0(i, j)"}, Caller(__file__, 1))
    builds = UnitKernels("jt.code", code_unit.assemble(texts, layout, True), True, (), layout.parameters)
    entry = backend_named("sm_90").build(builds._glue.request)
    assert b"sm_90" in (entry.folder / entry.facts["library"]).read_bytes()


def test_an_inference_tensor_is_not_written_outside_inference_mode():
    with torch.inference_mode():
        target = torch.zeros(1)
    with pytest.raises(ow.Error, match="output 0 is written in place, but is an inference tensor"):
        jt.code([], [target], cpu_src="@out0(0) = 1;")
    assert target.item() == 0
