"""Run by test_strain.py. It imports torch once, and forks every process that a trial needs."""

import itertools
import os
import random
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch

import opweld as ow
from opweld.toolchain import cache
from opweld.tuner import store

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


KILL_POINTS = {"open", "write", "truncate", "fsync", "close", "rename", "replace", "unlink", "mkdir", "rmdir", "flock"}
KILL_POINTS |= {"utime", "get_state"}  # the last is in the midst of tuning
WEEKS = itertools.count(1)


def killed_at(point, work, other):
    """Stops `work` before its file operation of that number, starts `other`, and kills it once that wants a lock.

    Returns False if `work` ended before that point.
    """

    def victim():
        numbers = itertools.count()

        def count(frame, event, function):
            if event == "c_call" and function.__name__ in KILL_POINTS and next(numbers) == point:
                os.kill(os.getpid(), signal.SIGSTOP)

        threading.setprofile(count)
        sys.setprofile(count)
        work()

    def bystander():
        sys.addaudithook(lambda event, _: event == "fcntl.flock" and Path("locking").touch())
        signal.alarm(100)  # sooner than a build stops waiting for a lock
        other()

    if not os.WIFSTOPPED(status := os.waitpid(child := start(victim), os.WUNTRACED)[1]):
        assert status == 0
        return False
    try:
        Path("locking").unlink(missing_ok=True)
        waiting = start(bystander)
        wait_for(Path("locking").exists)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    succeed(waiting)
    return True


def at_seeded_points(step, trial):
    """Runs `trial(point)` for one of every `step` points, until its work ends before the point."""
    rng = random.Random(0)
    points = (first + rng.randrange(int(step)) for first in itertools.count(0, int(step)))
    assert len(list(itertools.takewhile(trial, points))) >= 3


def stand_in(number):
    """A cache entry that needs no compiler."""

    def build(folder):
        (folder / "built").write_text(f"{number:10000}")
        return cache.Built([])

    entry = cache.cached(str(number), {"number": number}, build)
    assert int((entry.folder / "built").read_text()) == number


def assert_leftovers_go_after_a_week():
    wait_for(lambda: not compilers())
    with mock.patch("time.time", return_value=time.time() + next(WEEKS) * 8 * 24 * 3600):
        stand_in(random.getrandbits(64))
    assert not litter(), litter()


def kills_while_evicting(step, route):
    """The cache is full, so each build evicts several entries."""

    def get(value):
        stand_in(value) if route == "stand-in" else use(route, value)

    def trial(point):
        ow.cache.clear()
        os.environ["OPWELD_CACHE_SIZE"] = "1G"
        for number in range(100, 110):
            stand_in(number)
        os.environ["OPWELD_CACHE_SIZE"] = "90K"
        was_killed = killed_at(point, lambda: get(1), lambda: [stand_in(100), get(1), stand_in(101)])
        for number in range(100, 110):
            stand_in(number)
        assert_leftovers_go_after_a_week()
        assert sum(path.stat().st_size for path in CACHE.glob("*/*")) <= 90_000
        return was_killed

    at_seeded_points(step, trial)


def kills_while_tuning(step):
    """Each choice is saved in the cache and in a file of the project, which already has one."""
    source = "__global__ void twice(const float* x, float* y, int N) { while (N--) y[N] = 2 * x[N]; }"
    (project := Path("project").absolute()).mkdir()
    os.environ["OPWELD_TUNE_FILE"] = str(saved := project / "choices.json")

    def call(*sizes):
        op = ow.op("killed::twice(float32[N] x) -> float32[N] y", source, grid=1, block="B", tune={"B": (1, 2)})
        for x in map(torch.rand, sizes):
            assert torch.equal(op(x), 2 * x)

    def trial(point):
        for path in (saved, *CACHE.glob("*-tuned")):
            path.unlink(missing_ok=True)
        call(1)
        was_killed = killed_at(point, lambda: call(2), lambda: call(2, 4))
        with ow.tuning() as reports:
            call(1, 2, 4, 8)
        assert len(reports) == (1 if was_killed else 2)
        assert {kept.subject.sizes for kept in store.read(saved)} >= {"N<=1", "N<=8", "N<=4"}
        assert list(project.iterdir()) == [saved]
        assert_leftovers_go_after_a_week()
        return was_killed

    at_seeded_points(step, trial)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for trial in sys.argv[1:]:
        name, *arguments = trial.split()
        ow.cache.clear()
        succeed(start(globals()[name], *arguments))
        print(trial)
