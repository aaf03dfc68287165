"""The runtime's core and back ends, linked with neither Python nor torch, and with a stand-in for the CUDA driver."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from opweld.kernels import parameters
from opweld.kernels.builds import OpBuilds
from opweld.kernels.plan import Plan, packed
from opweld.kernels.program import Program
from opweld.kernels.record import Operand, Record, Window
from opweld.kernels.targets import backend_named
from opweld.signature.launch import Launch
from opweld.signature.parse import parse
from opweld.toolchain import host

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CASES = re.findall(r"^void case_(\w+)", (HERE / "cases.cpp").read_text(), re.MULTILINE)
SIGNATURE = "twice(float32[N] x, float32[N]? other, int block, int shared, int cluster) -> float32[N] out"
SOURCE = """__global__ void twice(const float* x, float* out, int64_t N) {
    if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < N) out[i] = 2 * x[i];
}"""
MAY_INCLUDE = {
    "core": set(),
    "cpu": {"core"},
    "cuda": {"core"},
    "nvcc": {"core", "cpu", "cuda"},
    "torch": {"core", "cuda"},
    "standalone": {"core", "cuda", "nvcc", "torch"},
}


def write_plans(folder):
    signature = parse(SIGNATURE, scratch="float32[1] zeros = 0")
    for name, cooperative in (("plan", False), ("cooperative", True)):
        launch = Launch.of(signature, None, None, "block", "shared", None, "cluster", cooperative)
        (folder / name).write_bytes(Plan(signature).encode(launch, []))
    (folder / "host side").write_bytes(Plan(parse(SIGNATURE)).encode(None, []))

    builds = OpBuilds(signature, Program.of(SOURCE, None, None, (), (), ()), "twice", {})
    backend, request = backend_named("cpu"), next(builds.requests("cpu", {}))
    entry = backend.build(request)
    shutil.copy(entry.folder / entry.facts["library"], folder / "twice.so")
    (folder / "codes").write_bytes(packed([3, *parameters.of_build(backend, request, entry)[0]]))
    (folder / "sources").write_bytes(Plan(signature).sources(["x", "out", "N"]))

    record, geometry = Record(arguments=5, results=1), (1, 1, 1, 3, 1, 1, 0, 1, 0)
    x, scratch, out = (Window.dense(b, "float32", [3]) for b in (0, record.allocate(12), record.allocate(12)))
    record.fill(scratch, 7)
    for source, target, count in ((x, scratch, 2), (scratch, out, 3)):
        tensors = [Operand("tensor", windows=(window,)) for window in (source, target)]
        record.launch(None, geometry, [*tensors, Operand("int", count)])
    (folder / "record").write_bytes(record.encode([out])[0])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("core")
    write_plans(folder)
    (folder / "cases.inc").write_text("".join(f"CASE({name})\n" for name in CASES))

    def compile_(*words):
        includes = [f"-I{path}" for path in (ROOT / "csrc", ROOT / "src/opweld/include", folder)]
        command = [*host.find().command, "-std=c++17", "-pthread", *includes, *words]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    compile_("-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", HERE / "driver.cpp", "-o", "libcuda.so.1")
    sources = [
        HERE / "cases.cpp",
        *(p for part in ("core", "cpu", "cuda") for p in (ROOT / "csrc" / part).rglob("*.cpp")),
    ]
    objects = [f"{i}.o" for i in range(len(sources))]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda source, output: compile_("-c", source, "-o", output), sources, objects))
    compile_(*objects, "libcuda.so.1", "-ldl", f"-Wl,--disable-new-dtags,-rpath,{folder}", "-o", "cases")
    return folder / "cases"


@pytest.mark.parametrize("case", CASES)
def test_case(program, case):
    done = subprocess.run([program, program.parent, case], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.returncode) == ("passed\n", 0), done.stderr


@pytest.mark.parametrize("part", MAY_INCLUDE)
def test_each_folder_includes_only_those_below_it(part):
    text = "".join(path.read_text() for path in (ROOT / "csrc" / part).rglob("*.*"))
    included = set(re.findall(r'#include "(\w+)/', text))
    assert included - {part, "opweld"} == MAY_INCLUDE[part]
    assert not re.search(r"#include <(Python|torch|ATen|c10)", text)
