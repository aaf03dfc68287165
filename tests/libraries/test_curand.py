"""cuRAND's device calls give the GPU's numbers."""

import math

import pytest
import torch

import opweld as ow

module = ow.Module(r"""
#include <curand_kernel.h>
template <typename State>
__device__ void draw(State start, double* out) {
    State state = start;
    for (int i = 0; i < 8; ++i) *out++ = curand(&state);
    state = start;
    *out++ = curand_uniform(&state), *out++ = curand_uniform_double(&state);
    state = start;
    for (int i = 0; i < 3; ++i) *out++ = curand_normal(&state);
    state = start;
    for (int i = 0; i < 3; ++i) *out++ = curand_normal_double(&state);
    state = start;
    skipahead(5, &state);
    *out++ = curand(&state);
}
__global__ void k(int64_t seed, int64_t sequence, int64_t offset, double* philox, double* xorwow, double* fours) {
    curandStatePhilox4_32_10_t state;
    curand_init(seed, sequence, offset, &state);
    draw(state, philox);
    const uint4 bits = curand4(&state);
    const float4 reals = curand_uniform4(&state);
    fours[0] = bits.x, fours[1] = bits.y, fours[2] = bits.z, fours[3] = bits.w;
    fours[4] = reals.x, fours[5] = reals.y, fours[6] = reals.z, fours[7] = reals.w;
    curandState other;
    curand_init(seed, sequence % 8, offset % 8, &other);
    draw(other, xorwow);
}""")


def philox(counter, key):
    words, keys = [counter >> 32 * i & 0xFFFFFFFF for i in range(4)], [key & 0xFFFFFFFF, key >> 32]
    for _ in range(10):
        a, b = divmod(0xD2511F53 * words[0], 2**32), divmod(0xCD9E8D57 * words[2], 2**32)
        words = [b[0] ^ words[1] ^ keys[0], b[1], a[0] ^ words[3] ^ keys[1], a[1]]
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return words


def uniform(bits):
    return (torch.tensor(bits, dtype=torch.float64).float() * 2**-32 + 2**-33).tolist()


def normals(u):
    return [math.sqrt(-2 * math.log(u[i])) * f(math.tau * u[i + 1]) for i in (0, 2) for f in (math.sin, math.cos)][:3]


def skip_without_curand():
    try:
        module.compile("k", arch="sm_80")
    except ow.CompileError as error:
        if 'cannot open source file "curand_kernel.h"' in str(error):
            pytest.skip("needs cuRAND's headers")


def test_the_reference_gives_the_published_numbers():
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox(2**128 - 1, 2**64 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@pytest.mark.parametrize(("seed", "sequence", "offset"), [(0, 0, 0), (2**62 + 12345, 2**40 + 3, 2**34 - 3)])
def test_generators(device, mode, seed, sequence, offset):
    if device == "cuda":
        skip_without_curand()
    out = torch.zeros(3, 17, dtype=torch.float64, device=device)
    module.k[1, 1](seed, sequence, offset, *out)
    of_philox, of_xorwow, fours = out.tolist()
    bits = [philox((sequence << 64) + i // 4, seed)[i % 4] for i in range(offset, offset + 8)]
    assert of_philox[:8] == bits
    assert fours[:8] == bits[:4] + uniform(bits[4:])
    for drawn in (of_philox, of_xorwow):
        bits = [int(word) for word in drawn[:8]]
        fine = [(bits[i] ^ bits[i + 1] << 21) * 2**-53 + 2**-54 for i in range(7)]
        assert drawn[8:10] == [uniform(bits)[0], (bits[1] + 1) * 2**-32 if drawn is of_philox else fine[1]]
        assert drawn[10:13] == pytest.approx(normals(uniform(bits)), abs=1e-5)
        assert drawn[13:16] == pytest.approx(normals(fine[::2]), abs=1e-12)
        assert drawn[16] == bits[5]
