"""A module's tuned kernels."""

import pickle
import uuid

import numpy as np
import pytest
import torch

import opweld as ow

SOURCE = """
template <int WORK, typename T>
__global__ void add(const T* x, T* total, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    float level = x[0];  // a result depends on it, since ptxas drops an empty loop, even a volatile one
    for (int round = 0; round < (i == 0 ? WORK : 0); ++round) level = level / 2 + 1;
    if (i < n) total[i] += x[i] + T(level > 1e30f);
}
__global__ void twice(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}"""
SLOW, QUICK = 400_000, 10
COVERING = "cdiv(n, BLOCK)", "BLOCK"


def module(**keywords):
    """Each has a space of its own, and so no kept choice."""
    tune = {"WORK": (SLOW, QUICK), "BLOCK": (64, 32, 2048 + uuid.uuid4().int % 10**9)}
    return ow.Module(SOURCE, tune=tune, **keywords)


def test_the_first_launch_tunes_and_is_as_if_it_ran_once(device):
    kernels, x, total = module(), torch.randn(100, device=device), torch.zeros(100, device=device)
    with ow.tuning() as reports:
        for _ in range(2):
            kernels["add", x.dtype][COVERING](x, total, 100)
        kernels["add", QUICK, x.dtype][1, 100](x, total, 100)
    assert torch.equal(total, 3 * x)
    (report,) = reports
    assert report.best["WORK"] == QUICK and report.name == "add<float>"
    assert sorted(trial.status for trial in report.trials) == 4 * ["ok"] + 2 * ["skipped"]


def test_an_output_that_is_right_already_hides_no_wrong_candidate(device):
    x = torch.randn(64, device=device)
    with pytest.warns(UserWarning, match="BLOCK=32 .* 32 of 64 elements of 'y' differ"):
        report = module().twice[1, "BLOCK"].tune(x, y := 2 * x, 64)
    assert report.best == {"BLOCK": 64} and torch.equal(y, 2 * x)


def test_requires_pins_and_other_arrays():
    kernels = pickle.loads(pickle.dumps(module(requires="n % BLOCK == 0", autotune=False)))
    x, y = np.ones(96, np.float32), np.zeros(96, np.float32)
    kernels.twice[1, "BLOCK"](x, y, 96)
    assert y.sum() == 2 * 32
    with kernels.twice[COVERING].pinned(BLOCK=64), pytest.raises(ValueError, match="twice requires n % BLOCK == 0"):
        kernels.twice[COVERING](x, y, 96)
    assert kernels.twice[COVERING].tune(x, y, 96).best == {"BLOCK": 32} and y.sum() == 2 * 32
    kernels.twice[1, 96](x, y, 96)
    assert y.sum() == 2 * 96


def test_a_replayed_host_side_tunes_on_real_values_and_is_then_recorded(device):
    kernels, runs = module(), []

    @ow.op("tuned_modules::thrice(float32[N] x) -> float32[N] y", replay=True)
    def thrice(x, N):
        runs.append(N)
        y = torch.empty_like(x)
        kernels.twice[1, N](x, y, N)
        kernels["add", x.dtype][COVERING](x, y, N)
        return y

    x = torch.randn(100, device=device)
    with ow.tuning() as reports:
        assert all(torch.equal(thrice(x), 2 * x + x) for _ in range(6))
    assert len(reports) == 1 and len(runs) == 3


def test_compile_gives_a_build_for_each_candidate():
    builds = module().compile("add", torch.float16, arch="sm_80")
    assert [build.name for build in builds] == [f"add<{SLOW}, __half>", f"add<{QUICK}, __half>"]


def test_mistakes():
    kernels, x = module(), torch.ones(4)
    with pytest.raises(ow.SignatureError, match=r"'BLOK' is not a dimension or a scalar.*BLOCK"):
        kernels.twice[1, "BLOK"]
    with pytest.raises(TypeError, match="an int or an expression in a string"):
        kernels.twice[lambda: 1, 32]
    with pytest.raises(TypeError, match="expected 3 arguments, got 1"):
        kernels.twice[COVERING](x)
    with pytest.raises(ow.CompileError, match="add needs its template argument T"):
        kernels.add[COVERING](x, x.clone(), 4)
    with pytest.raises(ow.Error, match="neither the template of twice nor this launch"):
        kernels.twice[1, 4].tune(x, x.clone(), 4)
    with pytest.raises(TypeError, match="needs tune="):
        ow.Module(SOURCE, requires="n > 0")


@pytest.mark.parametrize("definition", ["", "#define BLOCK 64"])
def test_a_tuned_name_that_is_no_template_parameter_draws_a_warning(definition):
    with pytest.warns(UserWarning, match="Make it a template parameter, as in template <int BLOCK>"):
        ow.Module(f"{definition}\n__global__ void k(float* x) {{ x[BLOCK] = 0; }}", tune={"BLOCK": (64, 128)})
