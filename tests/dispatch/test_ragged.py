import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import opweld as ow

ROWS = [[1, 2], [], [1, 2, 3], [5]]

prefix = ow.op(
    "ragged::prefix(T[B, *N] x, bool reverse = False) -> T[B, *N] out",
    """template <typename T> __global__ void prefix(ow::Ragged<const T> x, ow::Ragged<T> out, bool reverse) {
        const int64_t b = blockIdx.x * blockDim.x + threadIdx.x;
        if (b >= x.rows()) return;
        T sum = 0;
        for (int64_t step = 0; step < x.length(b); ++step) {
            const int64_t j = reverse ? x.length(b) - 1 - step : step;
            out.row(b)[j] = sum += x.row(b)[j];
        }
    }""",
    threads="B",
    backward=lambda grad_out, reverse: {"x": prefix(grad_out, not reverse)},
)


@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(0, 9), max_size=4), max_size=5), st.slices(6))
def test_it_behaves_as_a_list_of_lists(rows, cut):
    ragged = ow.Ragged.from_list(rows, dtype=torch.int64)
    assert (ragged.tolist(), len(ragged), [row.tolist() for row in ragged]) == (rows, len(rows), rows)
    assert [ragged[i].tolist() for i in range(-len(rows), len(rows))] == rows + rows
    assert ragged[cut].tolist() == rows[cut]
    assert (
        ragged.to("meta").longest == ow.Ragged(ragged.values, ragged.offsets).longest == max(map(len, rows), default=0)
    )
    assert ragged[ragged.lengths > 1].tolist() == [row for row in rows if len(row) > 1]
    assert ow.Ragged.cat([ragged, ragged[cut]]).tolist() == rows + rows[cut]
    assert ow.Ragged.from_padded(ragged.to_padded(-1), pad=-1).tolist() == rows
    assert ow.Ragged.from_padded(ragged.to_padded(), lengths=list(map(len, rows))).tolist() == rows
    assert ow.Ragged.from_counts(ragged.values, ragged.lengths).tolist() == rows
    assert ow.Ragged.from_nested(ragged.to_nested()).tolist() == rows
    assert pickle.loads(pickle.dumps(ragged)).tolist() == rows


@pytest.mark.parametrize("lengths", [[], [3], [0, 2, 0, 0, 1]])
def test_from_a_batch_vector(device, lengths):
    batch = torch.tensor([row for row, n in enumerate(lengths) for _ in range(n)], dtype=torch.int32, device=device)
    values = torch.randn(len(batch), 2, device=device)
    assert ow.Ragged.from_batch(values, batch).lengths.tolist() == lengths
    rows = ow.Ragged.from_batch(values, batch, len(lengths) + 2)
    assert rows.lengths.tolist() == [*lengths, 0, 0] and rows.values is values


@pytest.mark.parametrize(
    ("batch", "rows", "message"),
    [
        ([0, 2, 1], None, "sorted, but 1 at index 2 follows 2"),
        ([-1, 0, 0], None, "from 0 up, got -1"),
        ([0, 1, 2], 2, "below batch_size, which is 2; got 2"),
        ([0, 1], None, "each of 3 values, got 2"),
        ([0.0, 1.0, 1.0], None, "integers"),
        ([0, 0, 0], -1, "zero or more"),
    ],
)
def test_bad_batch_vectors(device, batch, rows, message):
    with pytest.raises(ValueError, match=message):
        ow.Ragged.from_batch(torch.zeros(3, device=device), torch.tensor(batch, device=device), rows)


def test_a_batch_vector_under_compile():
    lengths = torch.compile(lambda x, b: ow.Ragged.from_batch(x, b, 3).lengths, fullgraph=True, backend="aot_eager")
    assert lengths(torch.zeros(3), torch.tensor([0, 2, 2])).tolist() == [1, 0, 2]
    with pytest.raises(RuntimeError, match="sorted"):
        lengths(torch.zeros(3), torch.tensor([0, 2, 1]))


def test_a_batch_size_stays_symbolic_in_an_export():
    class Lengths(torch.nn.Module):
        def forward(self, batch, labels):
            return ow.Ragged.from_batch(batch, batch, labels.shape[0]).lengths

    batch = torch.tensor([0, 2, 2])
    exported = torch.export.export(Lengths(), (batch, torch.zeros(4)), dynamic_shapes=({}, {0: torch.export.Dim("b")}))
    assert exported.module()(batch, torch.zeros(5)).tolist() == [1, 0, 2, 0, 0]


def test_only_trailing_pads_are_dropped():
    padded = torch.tensor([[0, 1, 0, 2, 0], [0, 0, 0, 0, 0]])
    assert ow.Ragged.from_padded(padded, pad=0).tolist() == [[0, 1, 0, 2], []]
    points = torch.tensor([[[1.0, torch.nan], [torch.nan, torch.nan]]])
    assert ow.Ragged.from_padded(points, pad=torch.nan).lengths.tolist() == [1]


def test_padding_is_as_wide_as_the_longest_row():
    assert ow.Ragged.from_counts(torch.tensor([7, 8, 8, 9]), [1, 3]).to_padded(0).tolist() == [[7, 0, 0], [8, 8, 9]]


def test_rows_of_arrays_and_tensors():
    ragged = ow.Ragged.from_list([np.ones((2, 3), np.float32), [], torch.zeros(1, 3)])
    assert (ragged.values.shape, ragged.lengths.tolist(), ragged[0, 1, 2].item()) == ((3, 3), [2, 0, 1], 1)


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([np.array([0.5]), [5428000.24, 0.1]], torch.float64),
        ([[0.1], torch.tensor([0.5]), torch.tensor([0.1], dtype=torch.float64)], torch.float64),
        ([[[0.1, 1e300]], [], np.ones((1, 2))], torch.float64),
        ([[np.float64(0.1)], [0.1, 2**24 + 1]], torch.float64),
        ([torch.tensor([2**24 + 1]), torch.tensor([0.5])], torch.float64),
        ([torch.tensor([0.5]).half(), [70000]], torch.float64),
        ([torch.tensor([0.5]), [1, 2]], torch.float32),
        ([torch.tensor([200], dtype=torch.uint8), [-1], np.array([True])], torch.int64),
    ],
)
def test_rows_are_promoted_before_they_are_rounded(rows, dtype):
    ragged = ow.Ragged.from_list(rows)
    assert (ragged.dtype, ragged.tolist()) == (dtype, [np.asarray(row).tolist() for row in rows])


def saved_and_loaded(ragged):
    torch.save(ragged, stored := io.BytesIO())
    return torch.load(io.BytesIO(stored.getvalue()))


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("where", ["cpu", "meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_longest_does_not_outlive_a_write(where, inference):
    with torch.inference_mode(inference):
        ragged = ow.Ragged.from_counts(torch.ones(4), [2, 2]).to(where)
        sharing = ragged.with_values(ragged.values + 1)
        assert ragged.longest == sharing.longest == 2
        ragged.offsets[1:2].fill_(1)
        copies = [] if where == "meta" else [saved_and_loaded(ragged), copy.deepcopy(ragged), ragged.cpu()]
        assert {each.longest for each in (ragged, sharing, *copies)} == {3 if where == "cpu" else None}


@pytest.mark.parametrize("rows", [2, 1000])
def test_longest_sees_writes_that_torch_does_not_count(rows):
    ragged = ow.Ragged.from_counts(torch.ones(2 * rows), [2] * rows)
    ragged.offsets.numpy()[1] = 1
    assert ragged.longest == ragged.to("meta").longest == 3


def test_nested_shares_memory_and_gradients(device):
    values = torch.randn(4, 2, device=device, requires_grad=True)
    nested = ow.Ragged(values, [0, 1, 4]).to_nested()
    back = ow.Ragged.from_nested(nested)
    assert nested.values().data_ptr() == back.values.data_ptr() == values.data_ptr()
    back.to_padded(9).sum().backward()
    assert values.grad.eq(1).all()


def test_repr_moving_and_saving(device):
    ragged = ow.Ragged.from_list(ROWS).to(device)
    assert (ragged.offsets.device.type, ragged.to(torch.float16).offsets.dtype) == (device, torch.int64)
    assert repr(ragged.cpu()) == "Ragged([[1, 2], [], [1, 2, 3], [5]], rows=4, items=6, dtype=torch.int64)"
    assert len(repr(ow.Ragged.from_counts(torch.rand(10**4, device=device), [100] * 100))) < 500
    stored = io.BytesIO()
    torch.save(ragged, stored)
    assert torch.load(io.BytesIO(stored.getvalue())).tolist() == ROWS


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda v: ow.Ragged(v, [0, 3, 2, 4]), "row 1 runs from 3 to 2"),
        (lambda v: ow.Ragged(v, [0, 5]), "from 0 to 4"),
        (lambda v: ow.Ragged(v, [1, 4]), "from 0 to 4"),
        (lambda v: ow.Ragged(v, []), "got none"),
        (lambda v: ow.Ragged(v, [0.0, 4.0]), "integers"),
        (lambda v: ow.Ragged.from_counts(v, [1, 2]), "add up to 4.*a sum of 3"),
        (lambda v: ow.Ragged.from_counts(v, [5, -1]), "a count of -1"),
        (lambda v: ow.Ragged.from_padded(v.view(2, 2), lengths=[1, 3]), "from 0 to 2"),
        (lambda v: ow.Ragged.from_padded(v.view(2, 2)), "either"),
        (lambda v: ow.Ragged.from_padded(v.view(2, 2).byte(), pad=-1), "cannot hold"),
        (lambda v: ow.Ragged.from_list([[[1, 2]], [[3]]]), "one shape"),
        (lambda v: ow.Ragged(v, [0, 4]).with_values(v[1:]), "hold 4 items"),
    ],
)
def test_bad_rows(device, make, message):
    with pytest.raises(ValueError, match=message):
        make(torch.ones(4, device=device))


def test_a_kernel_on_rows(device):
    ragged = ow.Ragged.from_list(ROWS, torch.float64, device)
    assert prefix(ragged).tolist() == [[1, 3], [], [1, 3, 6], [5]]
    assert prefix(ragged[:0]).tolist() == []
    with ow.checked():
        assert prefix(ragged, True).tolist() == [[3, 2], [], [6, 5, 3], [5]]
    values = ragged.values.requires_grad_()
    assert torch.autograd.gradgradcheck(lambda v: prefix(ragged.with_values(v)).values ** 2, values)
    torch.library.opcheck(prefix.torch_op, (values, ragged.offsets))
    with pytest.raises(TypeError, match=r"'x' must be an ow\.Ragged, got Tensor"):
        prefix(values)


def test_rows_under_compile_and_func(device):
    compiled = torch.compile(lambda x: prefix(prefix(x)), backend="aot_eager", fullgraph=True, dynamic=True)
    ragged = ow.Ragged.from_list(ROWS, torch.float64, device)
    expected = torch.func.grad(lambda v: prefix(prefix(ragged.with_values(v))).values.sum())(ragged.values)
    ragged.values.requires_grad_()
    out = compiled(ragged)
    out.values.sum().backward()
    assert out.tolist() == [[1, 4], [], [1, 4, 10], [5]]
    assert ragged.values.grad.tolist() == expected.tolist() == [3, 1, 6, 3, 1, 1]


@pytest.mark.gpu
def test_calls_never_wait_for_the_gpu():
    ragged = ow.Ragged.from_list(ROWS, torch.float64, "cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = prefix(ragged.with_values(ragged.values + 0))
    graph.replay()
    assert out.tolist()[2] == [1, 3, 6]


def test_unsound_offsets_through_torch_ops():
    for op in (prefix, ow.op("ragged::host(T[B, *N] x) -> ()")(lambda x: None)):
        with pytest.raises(ValueError, match="must ascend"):
            op.torch_op(torch.ones(3), torch.tensor([0, 900, 3]))


def test_host_sides_on_rows():
    @ow.op("ragged::kept(float32[B, *N] x, bool[B, *N] keep) -> (float32[B, *?K] out, float32[B, *N] same)")
    def kept(x, keep):
        return ow.Ragged.from_list([row[mask] for row, mask in zip(x, keep, strict=True)]), x.values

    x = ow.Ragged.from_list(ROWS, torch.float32)
    out, same = kept(x, ow.Ragged(x.values > 1, x.offsets))
    assert (out.tolist(), same.tolist()) == ([[2], [], [2, 3], [5]], ROWS)
    assert_close(same.offsets, x.offsets)
    with pytest.raises(ValueError, match="'keep' must have the same row lengths as 'x'"):
        kept(x, ow.Ragged(x.values > 1, [0, 1, 2, 3, 6]))


def test_rows_that_only_the_data_decides():
    @ow.op("ragged::runs(int64[N] x) -> int64[?R, *?K] out")
    def runs(x):
        return ow.Ragged.from_counts(x.clone(), x.unique_consecutive(return_counts=True)[1])

    compiled = torch.compile(lambda x: runs(x), backend="aot_eager", fullgraph=True)
    assert compiled(torch.tensor([4, 4, 5])).tolist() == runs(torch.tensor([4, 4, 5])).tolist() == [[4, 4], [5]]


def test_a_host_side_cannot_change_declared_rows():
    op = ow.op("ragged::moved(float32[B, *N] x) -> float32[B, *N] out")(lambda x: ow.Ragged(x.values, [0, 2, 3]))
    with pytest.raises(ValueError, match="result 'out' must have the rows"):
        op(ow.Ragged(torch.ones(3), [0, 1, 3]))
