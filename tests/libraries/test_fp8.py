"""8-bit floats convert as torch's do."""

import pytest
import torch

import opweld as ow

module = ow.Module(r"""
#include <cuda_fp8.h>
template <typename One, typename Four>
__device__ void convert(float x, int i, uint8_t* bits, float* out) {
    bits[i] = One(x).__x;
    One given;
    given.__x = i;
    out[2 * i] = float(given), out[2 * i + 1] = float4(Four(float4{0, 0, 0, x})).w;
}
__global__ void k(const float* x, bool is_e4m3, uint8_t* bits, float* out) {
    const int i = blockIdx.x;
    if (is_e4m3) convert<__nv_fp8_e4m3, __nv_fp8x4_e4m3>(x[i], i, bits, out);
    else convert<__nv_fp8_e5m2, __nv_fp8x4_e5m2>(x[i], i, bits, out);
}""")


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_bfloat16_is_rounded_and_every_byte_widened(device, dtype):
    x = torch.arange(2**16).short().view(torch.bfloat16).float()
    bits, out = torch.zeros(len(x), dtype=torch.uint8, device=device), torch.zeros(len(x), 2, device=device)
    module.k[len(x), 1](x.to(device), dtype == torch.float8_e4m3fn, bits, out)
    rounded = x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)
    assert bits.cpu()[~x.isnan()].equal(rounded.view(torch.uint8)[~x.isnan()])
    expected = torch.stack([torch.arange(len(x)).byte().view(dtype).float(), rounded.float()], 1)
    torch.testing.assert_close(out.cpu(), expected, rtol=0, atol=0, equal_nan=True)
