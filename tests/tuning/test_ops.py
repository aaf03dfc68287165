"""Tuned ops. A candidate's time is set by a loop of `WORK` rounds, which differ far more than noise does."""

import pickle
import uuid

import pytest
import torch

import opweld as ow
from opweld.kernels.macros import tuned_uses

SOURCE = """
__global__ void bump(const float* x, float* total, float* y, float* seen, int64_t N, int WORK, int SKIP,
                     ow::Random generator) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0) {
        float level = x[0];  // a result depends on it, since ptxas drops an empty loop, even a volatile one
        for (int round = 0; round < WORK; ++round) level = level / 2 + 1;
        *seen = SEEN + (level > 1e30f);
    }
    if (i >= N - SKIP) return;
    total[i] += x[i];
    y[i] = x[i] + generator.uniform(i);
}"""
SLOW, QUICK = 400_000, 10


def bump(tune=None, *, shows=False, **keywords):
    """All share one build. With `shows` a result is its WORK, which makes every other candidate differ."""
    tune = {"WORK": (SLOW, QUICK, SLOW // 2), "SKIP": (0,)} | (tune or {})
    signature = (
        f"tuned_{uuid.uuid4().hex}::bump(float32[N] x, float32[N]! total, Generator? generator = None)"
        " -> (float32[N] y, float32[] seen)"
    )
    return ow.op(signature, SOURCE, tune=tune, defines={"SEEN": "WORK" if shows else 0}, **keywords)


def arguments(n=100, device="cpu"):
    return torch.randn(n, device=device), torch.zeros(n, device=device)


def host_side(function=None, **keywords):
    """An op that notes the values of its calls. BIG = 1 is the slow default."""
    calls = []

    def scale(x, BIG):
        calls.append(BIG)
        for _ in range(300 * BIG):
            x.sin()
        return x * 2

    signature = f"tuned_{uuid.uuid4().hex}::scale(T[N] x) -> T[N] y"
    return ow.op(signature, **{"tune": {"BIG": (1, 0)}} | keywords)(function or scale), calls


def test_the_first_call_tunes_and_is_as_if_it_ran_once(device):
    op, (x, total) = bump(), arguments(device=device)
    torch.manual_seed(1)
    with op.pinned():
        expected, _ = op(x, total.clone())
    following = torch.rand(3, device=device)

    torch.manual_seed(1)
    with ow.tuning() as reports:
        y, _ = op(x, total)
        assert torch.equal(torch.rand(3, device=device), following)
        op(x[:70], total[:70].clone())
    assert torch.equal(y, expected) and torch.equal(total, x) and total._version == 1
    assert [(report.best["WORK"], report.sizes) for report in reports] == [(QUICK, "N<=128")]


def test_tune_prints_a_table_and_leaves_its_arguments(device, capsys):
    op, (x, total) = bump(), arguments(device=device)
    generator = torch.Generator(device)
    state = generator.get_state()
    report = op.tune(x, total, generator=generator)
    assert [trial.values["WORK"] for trial in report.trials] == [QUICK, SLOW // 2, SLOW]
    assert report.best == {"WORK": QUICK, "SKIP": 0} and not total.any() and torch.equal(generator.get_state(), state)
    rows = capsys.readouterr().out.splitlines()
    assert rows[1].split() == ["WORK", "SKIP", "µs", "speed-up"]
    assert rows[2].endswith("chosen") and rows[4].endswith("1.00  default")


def test_a_candidate_that_leaves_one_element_out_is_reported_and_never_chosen(device):
    op = bump({"WORK": (QUICK,), "SKIP": (0, 1)})
    with pytest.warns(UserWarning, match="other results with WORK=10, SKIP=1 .* 1 of 100 elements of 'y' differ"):
        report = op.tune(*arguments(device=device))
    assert report.best["SKIP"] == 0 and [trial.status for trial in report.trials] == ["ok", "differs"]


def test_candidates_that_do_not_fit_are_skipped(device):
    sizes = {"BLOCK": (64, 2048, 48), "ROOM": (0, 1 << 20), "WORK": (QUICK,)}
    op = bump(sizes, block="BLOCK", shared="ROOM", requires="N % BLOCK == 0 or BLOCK > 1024")
    report = op.tune(*arguments(128, device))
    reasons = {(t.values["BLOCK"], t.values["ROOM"]): t.reason for t in report.trials if t.status == "skipped"}
    assert len(reasons) == 5 and (report.best["BLOCK"], report.best["ROOM"]) == (64, 0)
    assert "requires N % BLOCK" in reasons[48, 0] and "1024 threads" in reasons[2048, 0]
    assert "bytes of shared memory" in reasons[64, 1 << 20]


def test_a_call_that_the_choice_does_not_fit_takes_another_candidate():
    op = bump({"WORK": (8, 6, 5)}, shows=True, requires="N % WORK == 0", autotune=False)
    assert [op(*arguments(n))[1].item() for n in (120, 126, 125, 120)] == [8, 6, 5, 8]
    with pytest.raises(ValueError, match=r"requires N % WORK == 0 \(here N = 127"):
        op(*arguments(127))
    with pytest.warns(UserWarning, match="other results"):
        op.tune(*arguments(120))
    with pytest.raises(ValueError, match="only WORK=6, SKIP=0 fits this call, and it has given wrong results"):
        op(*arguments(126))


def test_a_choice_is_for_a_dtype_and_a_size_class():
    op, calls = host_side()

    def tunes(x):
        calls.clear()
        assert torch.equal(op(x), x * 2) and calls[-1] == 0
        return len(calls) > 1

    given = [torch.ones(100), torch.ones(100), torch.ones(128), torch.ones(129), torch.ones(100).double()]
    assert [tunes(x) for x in given] == [True, False, False, True, True]


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_no_timing_decides_a_deterministic_call(request):
    op, calls = host_side()
    op(x := torch.ones(8))
    request.getfixturevalue("deterministic")
    calls.clear()
    op(x), op(torch.ones(99))
    report = op.tune(x)
    assert calls == [1, 1] and report.best == {"BIG": 1} and not report.trials and "deterministic" in report.note
    torch.use_deterministic_algorithms(False)
    op(x)
    assert calls[-1] == 0


def test_when_it_tunes(monkeypatch):
    def tunes(op, calls, size):
        calls.clear()
        op(torch.ones(size))
        return len(calls) > 1

    usual, waiting = host_side(), host_side(autotune=False)
    with ow.checked():
        assert not tunes(*usual, 2) and not usual[0].tune(torch.ones(2)).trials
    assert not tunes(*usual, 0) and tunes(*usual, 1) and not tunes(*waiting, 2)
    with ow.tuning():
        assert tunes(*waiting, 2)
    monkeypatch.setenv("OPWELD_TUNE", "all")
    assert tunes(*waiting, 4)
    monkeypatch.setenv("OPWELD_TUNE", "0")
    assert not tunes(*usual, 4) and usual[1] == [1]
    usual[0].tune(torch.ones(4))
    assert not tunes(*usual, 4) and usual[1] == [0]


def test_under_torch_compile_the_first_real_call_tunes(device):
    op, (x, total) = bump(requires="N >= WORK // 100000"), arguments(device=device)
    compiled = torch.compile(lambda x, total: op(x, total)[0] - x, fullgraph=True, dynamic=True, backend="aot_eager")
    with ow.tuning() as reports:
        noise = compiled(x, total)
    assert len(reports) == 1 and torch.equal(total, x) and -1e-5 < noise.min() < noise.max() < 1.001


@pytest.mark.gpu
def test_nothing_is_tuned_in_a_graph_capture():
    op, (x, total) = bump(), arguments(device="cuda")
    with op.pinned():
        op(x, total.clone())
    with ow.tuning() as reports:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            op(x, total)
        graph.replay()
        assert not reports and torch.equal(total, x)
        op(x, total)
    assert len(reports) == 1 and torch.equal(total, x + x)


def test_the_budget(monkeypatch):
    op, (x, total) = bump({"WORK": tuple(range(1, 200))}), arguments()
    assert len(op.tune(x, total, trials=9).trials) == 9
    assert len(op.tune(x, total, seconds=1e-9).trials) == 1
    with ow.tuning(trials=3):
        assert len(op.tune(x, total).trials) == 3
    monkeypatch.setenv("OPWELD_TUNE_TRIALS", "5")
    assert len(op.tune(x, total).trials) == 5
    monkeypatch.setenv("OPWELD_TUNE_SECONDS", "soon")
    with pytest.raises(ow.Error, match="OPWELD_TUNE_SECONDS is a number above zero, got 'soon'"):
        op.tune(x, total)
    with pytest.raises(ValueError, match="trials is a number of candidates from 1 up, got 0"):
        ow.tuning(trials=0)


def test_sums_in_another_order_agree_and_a_missing_term_does_not():
    def total(x, PARTS):
        kept = x[:, : x.shape[1] - (PARTS == 3)]
        return sum(part.sum(1) for part in kept.chunk(PARTS, 1)).where(x[:, 0] > 0, -1e30)

    op = ow.op("tuned::total(T[B, N] x) -> T[B] y", tune={"PARTS": (1, 7, 3, 50)})(total)
    with pytest.warns(UserWarning, match="PARTS=3"):
        report = op.tune(torch.randn(300, 4000))
    assert [trial.values["PARTS"] for trial in report.trials if trial.status != "ok"] == [3]


def test_a_host_side_draws_as_if_it_ran_once_and_a_candidate_may_fail():
    def noisy(x, BIG):
        return x + torch.rand_like(x) / BIG * BIG if 1 // BIG else x

    op, _ = host_side(noisy)
    torch.manual_seed(3)
    expected = torch.rand(4), torch.rand(4)
    torch.manual_seed(3)
    with ow.tuning() as reports:
        assert torch.equal(op(torch.zeros(4)), expected[0]) and torch.equal(torch.rand(4), expected[1])
    assert [(trial.status, "by zero" in trial.reason) for trial in reports[0].trials] == [
        ("ok", False),
        ("failed", True),
    ]


def test_lists_dtypes_and_ragged_arguments():
    @ow.op(
        "tuned::mixed(List[T[...]]! xs, T[B, *N] rows, float? by = None, dtype O = float64) -> O[B, *N] out",
        tune={"WAY": (False, True)},
    )
    def mixed(xs, rows, by, O, WAY):  # noqa: E741
        for x in xs:
            x.add_(by)
        return rows.values.to(O, copy=True)

    xs, rows = [torch.zeros(3), torch.zeros(2, 2)], ow.Ragged.from_list([torch.ones(2), torch.ones(5)])
    report = mixed.tune(xs, rows, 2)
    assert report.sizes == "T=float32, O=float64, N<=8, B<=2, xs_numel<=8" and type(report.best["WAY"]) is bool
    with torch.inference_mode():
        ys = [x.clone() for x in xs]
        assert mixed(ys, rows, 2, torch.float16).values.dtype == torch.float16
    assert not xs[1].any() and all(y.eq(2).all() for y in ys)


def test_a_bool_argument_and_a_name_that_the_source_takes_as_a_macro(device):
    source = """
    #ifndef EACH
    #define EACH 3
    #endif
    template <typename scalar_t>
    __global__ void twice(const scalar_t* x, scalar_t* y, bool negate) {
    #pragma unroll
        for (int i = blockIdx.x * EACH; i < (blockIdx.x + 1) * EACH; ++i) y[i] = (negate ? -2 : 2) * x[i];
    }"""
    signature = f"tuned_{uuid.uuid4().hex}::twice(T[N] x, bool negate) -> T[N] y"
    op, x = ow.op(signature, source, tune={"EACH": (1, 2)}, grid="N // EACH", block=1), torch.randn(8, device=device)
    with ow.tuning() as reports:
        assert torch.equal(op(x, True), -2 * x)
    assert [trial.status for trial in reports[0].trials] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("text", "use"),
    [
        ("__shared__ float s[TILE];", "undeclared"),
        ("return TILE == 2 ? x * TILE : 0;", "undeclared"),
        ("#if TILE > 2\n#endif", "undeclared"),
        ("#if !defined(TILE)\n#define TILE 4\n#endif", "undeclared"),
        ("#define TILE (32)\nf(TILE);", "fixed"),
        ("static constexpr unsigned TILE = 32; f(TILE);", "fixed"),
        ("const int TILE = blockDim.x; f(TILE);", None),
        ("template <int TILE = 4> void f() { g(TILE); }", None),
        ("float* TILE = x; f(p.TILE);", None),
        ('// TILE\n#include "TILE.h"', None),
    ],
)
def test_how_a_source_uses_a_tuned_name(text, use):
    assert [kind for kind, names in tuned_uses([text], ["TILE"])._asdict().items() if names] == [use] * bool(use)


def test_a_tuned_name_that_the_source_fixes_draws_a_warning():
    source = "#define BLOCK 128\n__global__ void fixed(float* x) { x[BLOCK - 1] = 0; }"
    with pytest.warns(UserWarning, match="gives BLOCK a fixed value"):
        ow.op("tuned::fixed(float32[N]! x) -> ()", source, block="BLOCK", tune={"BLOCK": (64, 128)})


TILED = """
template <int TILE>
__global__ void flip(const float* x, float* y) {
    static_assert(TILE != 8, "eight is unlucky");
    __shared__ float tile[TILE == 1 ? 20000 : TILE];  // too much for a GPU
    if (TILE == 1) tile[blockIdx.x + 1] = 0, y[blockIdx.x] = tile[int(x[0] > 99) + blockIdx.x + 1];
    tile[threadIdx.x] = x[blockIdx.x * TILE + threadIdx.x];
    if (TILE != 4) __syncthreads();
    const float other = tile[TILE - 1 - threadIdx.x];
    y[blockIdx.x * TILE + TILE - 1 - threadIdx.x] = other;
}"""


def flip(*tiles, **keywords):
    tune = {"TILE": tiles}
    return ow.op("tuned::flip(float32[N] x) -> float32[N] y", TILED, tune=tune, block="TILE", threads="N", **keywords)


def test_check_finds_the_race_of_one_candidate():
    op, x = flip(2, 1, 4), torch.randn(16)
    with (
        pytest.raises(ow.KernelError, match=r"(?s)race on .*tile.*The candidate was TILE=4"),
        pytest.warns(UserWarning, match="is not checked with TILE=1: it has 80000 bytes"),
    ):
        ow.testing.check(op, torch.clone, x)
    ow.testing.check(op, torch.clone, x, every_candidate=False)


def test_compile_builds_each_candidate_that_can_fit():
    op = flip(2, 8, 16, 64, requires="TILE < 64")
    with pytest.warns(UserWarning, match="flip<8> does not build.*eight is unlucky"):
        builds = op.compile("sm_80")
    assert [(build.values["TILE"], build.shared_bytes) for build in builds] == [(2, 8), (16, 64)]
    with pytest.raises(ow.CompileError, match="eight is unlucky"):
        op.compile("sm_80", TILE=8)


def test_cpu_code_that_takes_no_tuned_name_is_one_candidate():
    op = flip(2, 16, cpu="void flip(const float* x, float* y, int64_t N) { while (N--) y[N] = x[N]; }")
    assert [trial.values for trial in op.tune(torch.randn(16)).trials] == [{"TILE": 2}]


def test_it_is_pickled_with_its_space():
    forward = pickle.loads(pickle.dumps(bump(autotune=False)._definition.forward))
    assert dict(forward.signature.tune)["WORK"] == (SLOW, QUICK, SLOW // 2) and not forward.autotune


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ([64], "tune= is a dict"),
        ({"N": (1,)}, "'N' already has a meaning"),
        ({"SEEN": (1,)}, "'SEEN' already has a meaning"),
        ({"a b": (1,)}, "a name in tune= is like BLOCK"),
        ({"BLOCK": 64}, "gives 'BLOCK' a tuple of ints"),
        ({"BLOCK": ()}, "gives 'BLOCK' a tuple of ints"),
        ({"BLOCK": {1, 2}}, "the default first"),
        ({"BLOCK": (1.5,)}, "gives 'BLOCK' a tuple of ints"),
        ({"BLOCK": (64,)}, "nothing uses 'BLOCK' of tune="),
    ],
)
def test_a_bad_space(tune, message):
    with pytest.raises(ow.SignatureError, match=message):
        ow.op("tuned::bad(float32[N]! x) -> ()", "__global__ void bad(float* x) {}", tune=tune, defines={"SEEN": 1})


def test_bad_requests():
    op = bump()
    with pytest.raises(TypeError, match="argument 'x' must be a tensor"):
        op.tune(1, 2)
    with pytest.raises(ValueError, match="argument 'total' must be"):
        op.tune(torch.ones(3), torch.ones(4))
    for values, message in (({"WORKS": 1}, "no 'WORKS' in tune=.*WORK"), ({"SKIP": 3}, r"SKIP in \(0,\), got 3")):
        with pytest.raises(ValueError, match=message), op.pinned(**values):
            pass
    with pytest.raises(ow.Error, match="has nothing to tune"):
        ow.op("tuned::plain(T[N] x) -> T[N] y")(lambda x: x + 1).tune(torch.ones(1))
    with pytest.raises(ow.SignatureError, match="has no parameter 'BIG' of tune="):
        host_side(lambda x: x)
