"""Threads that spin on one another get their turns, and a kernel that never ends can be stopped."""

import contextlib
import functools

import pytest
import torch

import opweld as ow
from opweld.source.rewrite import rewrite

kernels = ow.Module(r"""
    typedef volatile int Flag;
    __device__ int peek(int* word) { return atomicAdd(word, 0); }

    // The threads go last to first, and each way of waiting is used by some.
    __global__ void backwards(int* turn, int* order) {
        const int place = blockDim.x - 1 - threadIdx.x;
        Flag* seen = turn;
        if (place % 4 == 0) while (*(volatile int*)turn != place);
        if (place % 4 == 1) do {} while (peek(turn) != place);
        if (place % 4 == 2) for (;;) if (seen[1] + seen[0] == place) break;
        if (place % 4 == 3) for (bool mine = false; !mine;) mine = atomicCAS(turn, place, place) == place;
        order[place] = threadIdx.x;
        atomicAdd(turn, 1);
    }

    __global__ void waits_for_all(int* arrived) {
        atomicAdd(arrived, 1);
        while (peek(arrived) < gridDim.x) {}
    }
    __global__ void voting(volatile int* turn, int* order) {
        const int warp = threadIdx.x / 32;
        while (__any_sync(~0u, *turn != (warp + 1) % 3)) {}
        if (threadIdx.x % 32 == 0) order[warp] = *turn, *turn = *turn + 1;
    }
""")


@pytest.mark.parametrize("mode", [contextlib.nullcontext, ow.checked], ids=["plain", "checked"])
def test_a_thread_spins_on_a_later_one(mode):
    order = torch.zeros(40, dtype=torch.int32)
    with mode():
        kernels.backwards[1, 40](torch.zeros(2, dtype=torch.int32), order)
    assert order.tolist() == list(reversed(range(40)))


@pytest.mark.parametrize("mode", [contextlib.nullcontext, ow.checked], ids=["plain", "checked"])
def test_a_warp_that_votes_while_it_waits_lets_the_others_run(mode, monkeypatch):
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "fibers")
    order = torch.zeros(3, dtype=torch.int32)
    with mode():
        kernels.voting[1, 96](torch.zeros(1, dtype=torch.int32), order)
    assert order.tolist() == [1, 2, 0]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("mode", "blocks"), [(contextlib.nullcontext, 40), (ow.checked, 4)], ids=["plain", "checked"])
def test_a_block_waits_for_later_ones(mode, blocks, threads, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    for _ in range(2):  # the second launch knows what the first cost
        arrived = torch.zeros(1, dtype=torch.int32)
        with mode():
            kernels.waits_for_all[blocks, 1](arrived)
        assert arrived == blocks


def test_checked_mode_ends_a_wait_for_a_block_that_cannot_start():
    arrived = torch.zeros(1, dtype=torch.int32)
    with ow.checked():
        with pytest.raises(ow.KernelError, match=r"deadlock: it waits for element 0 of 'arrived'.*cooperative=True"):
            kernels.waits_for_all[3, 1](arrived)
        kernels.waits_for_all.configure(cooperative=True)[3, 1](arrived)
    assert arrived == 3


@pytest.mark.parametrize(
    ("code", "waits"),
    [
        ("while (!*flag);", True),
        ("for (; *flag == 0; ++n) {}", True),
        ("auto* p = (volatile int*)x; while (!p[0]) {}", True),
        ("auto get = [&] { return atomicOr(x, 0); }; while (!get());", True),
        ("do n = *flag; while (!n);", True),
        ("while (true) if (n) ++n; else if (*flag) break;", True),
        ("while (n < 9) x[n++] = 0;", False),
        ("while (n < 9) { atomicAdd(x, 1); ++n; }", False),
        ("for (int i = 0; i < n; ++i) x[i] = flag[i];", False),
        ("for (int i = 0; i < n; ++i) { x[*flag * i] = 0; } while (i < n) ++i;", False),
        ("for (int i : list) *flag = i;", False),
    ],
)
def test_only_loops_that_may_wait_give_way(code, waits):
    text = f'\n# 1 "k.cu"\nvoid k(volatile int* flag, int* x, int n) {{ {code} }}'
    assert rewrite(text).count("poll()") == waits


@pytest.mark.parametrize(
    ("loop", "only_waits"),
    [
        ("while (!*flag) ++n;", True),
        ("while (atomicCAS(x, 0, 1)) { __nanosleep(n); if (n < 256) n *= 2; }", True),
        ("for (;;) { int seen = *flag; if (seen == n) break; }", True),
        ("while (!*flag && n--) {}", False),
        ("while (++n < 99) *x = *flag;", False),
        ("while (n) n >>= 1 + *flag;", False),
        ("while (true) { if (*flag || s.tries > 9) return; s.tries += 1; }", False),
        ("while (flag[n] != n) n = flag[n];", False),
        ("while (a) { a = b; b = flag[a]; }", False),
        ("while (!*flag && more()) {}", False),
        ("while (*x && !*flag) if (++n > 99) *x = 0;", False),
        ("auto next = [&] { n = n + 1; return n < 99; }; while (!*flag && next()) {}", False),
        ("while (!*flag && clock64() < n) {}", False),
    ],
)
def test_a_loop_that_may_end_by_itself_is_no_deadlock(loop, only_waits):
    text = f'\n# 1 "k.cu"\nbool more() {{ return left-- > 0; }} void k(volatile int* flag, int* x, int n) {{ {loop} }}'
    assert rewrite(text, checked=True).count("only_waiting()") == only_waits


long_loops = ow.Module(r"""
    __global__ void k(int* word, volatile int* flag, int rounds) {
        int seen = 0, left = rounds;
        if (threadIdx.x == 1) while (!*flag) {}
        if (threadIdx.x == 1) return;
        for (int i = 0; i < rounds; ++i) atomicOr(word, 0);
        while (left--) seen += *flag;
        *flag = seen + 1;
    }""")


def test_long_loops_that_change_nothing_end_and_release_a_thread_that_waits():
    flag = torch.zeros(1, dtype=torch.int32)
    with ow.checked():
        long_loops.k[1, 2](flag.clone(), flag, 9_000_000)
    assert flag == 1


def test_ctrl_c_stops_a_kernel_that_never_ends(python):
    printed = python("""
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
import torch, opweld as ow
torch.set_num_threads(2)
source = '''__global__ void endless(int* x, int n) {
    if (n == 0) __syncthreads();
    for (unsigned i = 1; i % 2 && n != 1; i += 2) asm volatile("");
}'''
kernel = ow.Module(source).endless
x = torch.zeros(2, dtype=torch.int32)
op = ow.op("endless(int32[2]! x, int n) -> ()", source, grid=2, block=1)

def attempt(call, presses=1):
    call(1)
    def press():
        for _ in range(presses):
            time.sleep(0.15)
            os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press).start()
    try:
        call(0)
    except (KeyboardInterrupt, ow.KernelError) as error:
        print(type(error).__name__)
    time.sleep(0.02)

attempt(lambda n: kernel.configure(cooperative=True)[2, 8](x, n))
signal.signal(signal.SIGINT, signal.default_int_handler)
attempt(lambda n: torch.ops.custom.endless(x, n))
with ow.checked():
    attempt(lambda n: kernel[1, 1](x, n))
signal.signal(signal.SIGINT, lambda *_: print("handled"))
attempt(lambda n: kernel[2, 8](x, n), presses=2)
""")
    assert printed.split() == ["KeyboardInterrupt"] * 3 + ["handled", "KernelError"]
