"""Run by test_strain.py. It imports torch once, and forks every process that a trial needs."""

import os
import random
import signal
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import opweld as ow

FILL = "__global__ void fill(int* out) { out[0] = VALUE; }"
CACHE, SCRATCH = Path(os.environ["OPWELD_CACHE_DIR"]), Path(os.environ["TMPDIR"])
EXTENSION = """#include <torch/extension.h>
__global__ void fill(int* out) { out[0] = VALUE; }
void run(torch::Tensor out) { fill<<<1, 1>>>(out.data_ptr<int>()); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", run); }"""


def use(route, value, preamble=""):
    """Builds a kernel, and runs it if this machine can."""
    out, head = torch.full((1,), -1, dtype=torch.int32), f"#define VALUE {value}\n{preamble}\n"
    if route == "cpu":
        ow.Module(head + FILL).fill[1, 1](out)
    elif route == "extension":
        Path(f"e{value}.cu").write_text(head + EXTENSION)
        ow.load_extension(f"e{value}", [Path(f"e{value}.cu").absolute()]).run(out)
    else:
        launcher = "\nvoid launcher(int* out) { fill<<<1, 1>>>(out); }" if route == "nvcc" else ""
        return ow.Module(head + FILL + launcher).compile("fill", arch="sm_90")
    assert out.item() == value


def start(work, *arguments):
    if child := os.fork():
        return child
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def succeed(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


def litter():
    return [path.name for path in (*CACHE.glob("*.*"), *SCRATCH.glob("opweld-*"), *SCRATCH.glob("cc*"))]


def compilers():
    """The processes that work on this trial's files, by the names of their programs."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_text(errors="replace").split("\0")
        except OSError:
            continue
        if any(str(CACHE) in word or str(SCRATCH) in word for word in words):
            found.append(Path(words[0]).name)
    return found


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain; running: {compilers()}"
        time.sleep(0.002)


def crowd(rounds, *routes):
    """Sixteen processes want the same kernels. Six, which begin first and so hold the locks, are killed."""

    def work(seed, values):
        wanted = [(route, value) for route in routes for value in values]
        for route, value in random.Random(seed).sample(wanted, len(wanted)):
            use(route, value)

    rng, interrupted = random.Random(0), 0
    for turn in range(int(rounds)):
        values = range(3 * turn, 3 * turn + 3)
        building = set(CACHE.glob("*.tmp"))
        doomed = [start(work, seed, values) for seed in range(6)]
        wait_for(lambda earlier=building: set(CACHE.glob("*.tmp")) - earlier)
        for child in doomed:
            os.kill(child, signal.SIGSTOP)
        others = [start(work, seed, values) for seed in range(10)]
        for child in doomed:
            os.kill(child, signal.SIGCONT)
            time.sleep(rng.uniform(0, 0.1) * turn)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        succeed(*others)
        interrupted += len(set(CACHE.glob("*.tmp")) - building)
        assert len(ow.cache.builds()) == len(routes) * values.stop
    assert interrupted, "no process was killed in a build"
    wait_for(lambda: not compilers())


def threads(count, *routes):
    """Each kernel is wanted by four threads at once, and built by one."""
    wanted = [(route, value) for route in routes for value in range(int(count)) for _ in range(4)]
    folders = []
    sys.addaudithook(lambda event, arguments: event == "tempfile.mkdtemp" and folders.append(arguments[0]))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda job: use(*job), wanted))
    assert len(ow.cache.builds()) == sum(name.endswith(".tmp") for name in folders) >= len(wanted) // 4
    assert not litter()


DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "overwritten": lambda data: bytes(len(data)),
    "changed": lambda data: data[: len(data) // 2] + b"x" * 8 + data[len(data) // 2 + 8 :],
}


def damage(route, *kinds):
    """The built files are damaged, then the manifests. Two new processes at once mend them."""
    succeed(start(use, route, 5))
    entries = [build.path for build in ow.cache.builds()]
    for kind in kinds:
        for is_chosen in (lambda path: path.suffix != ".json", lambda path: path.suffix == ".json"):
            damaged = {}
            for path in [path for entry in entries for path in entry.iterdir() if is_chosen(path)]:
                damaged[path] = DAMAGE[kind](path.read_bytes())
                path.write_bytes(damaged[path])
                path.parent.with_suffix(".lock").write_bytes(damaged[path])
            succeed(start(use, route, 5), start(use, route, 5))
            assert damaged and all(not path.exists() or path.read_bytes() != data for path, data in damaged.items())
    assert not litter()


def interrupt(route):
    """Ctrl-C while the real compiler is at work: it cannot finish, as it waits for a header that is a pipe."""

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            use(route, 7, f'#include "{pipe}"')
        except KeyboardInterrupt:
            wait_for(lambda: not compilers())
            assert not litter(), litter()
            return use(route, 7)
        raise AssertionError("the build was not interrupted")

    os.mkfifo(pipe := Path(f"{route}.h").absolute())
    child = start(work)
    with pipe.open("w"):  # which returns once the compiler has opened it
        assert compilers()
        os.kill(child, signal.SIGINT)
        succeed(child)


def interrupt_nvrtc():
    """NVRTC runs in the process and cannot be stopped, so Ctrl-C takes effect when it returns."""

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            use("nvrtc", 7, "#include <cooperative_groups.h>")
            time.sleep(120)  # on a busy machine the signal may come late
        except KeyboardInterrupt:
            assert not litter()
            return use("nvrtc", 7)
        raise AssertionError("the build was not interrupted")

    child = start(work)
    wait_for(lambda: any(CACHE.glob("*.tmp/new/listing")) or ow.cache.builds())
    os.kill(child, signal.SIGINT)
    succeed(child)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for trial in sys.argv[1:]:
        name, *arguments = trial.split()
        ow.cache.clear()
        succeed(start(globals()[name], *arguments))
        print(trial)
