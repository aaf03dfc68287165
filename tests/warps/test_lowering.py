"""What kind of code is written. test_random_kernels.py tests what it computes."""

import re

import pytest

from opweld.warps import compiler
from opweld.warps.ir import Declined
from opweld.warps.reading.module import LlvmModule
from opweld.warps.target import IN_EVERY_GLIBC, VectorUnit

from .threads import BARRIER, BLOCK, module_of, read

AVX2, AVX512, NEON = VectorUnit(256, "_ZGVd", IN_EVERY_GLIBC), VectorUnit(512, "_ZGVe"), VectorUnit(128, "_ZGVn")
OWN = "%p = getelementptr float, ptr %out, i32 %t"
LOAD, STORE = "%x = load float, ptr %p, align 4", "store float %y, ptr %p, align 4"


def lowered(body, vectors=AVX2):
    return compiler.lower(compiler.prepare(read(body), BLOCK), module_of(body), BLOCK, vectors)


def text(body, vectors=AVX2):
    return str(lowered(body, vectors).module)


def test_neighbouring_elements_are_one_vector_with_no_mask():
    code = text(f"{OWN}; {LOAD}; %y = fadd float %x, %x; {STORE}", AVX512)
    assert "load <32 x float>" in code and "store <32 x float>" in code and "masked" not in code


def test_a_uniform_value_stays_a_scalar():
    code = text(f"{OWN}; %x = sitofp i32 %n to float; %y = fmul float %x, %x; {STORE}")
    assert re.findall(r"= fmul +(\S+)", code) == ["float"]


@pytest.mark.parametrize(("vectors", "gathers"), [(AVX512, True), (AVX2, True), (NEON, False)])
def test_scattered_addresses_are_gathered_where_the_cpu_can(vectors, gathers):
    body = (
        f"%i = mul i32 %t, %n; %q = getelementptr float, ptr %out, i32 %i; "
        f"%y = load float, ptr %q, align 4; {OWN}; {STORE}"
    )
    assert ("masked.gather" in text(body, vectors)) == gathers


@pytest.mark.parametrize(("vectors", "masks"), [(AVX512, True), (AVX2, False)])
def test_a_guarded_store_is_masked_only_where_that_is_free(vectors, masks):
    body = (
        f"%c = icmp slt i32 %t, %n; br i1 %c, label %s, label %e; s:; "
        f"{OWN}; store float 1.0, ptr %p, align 4; br label %e; e:"
    )
    assert ("masked.store" in text(body, vectors)) == masks


@pytest.mark.parametrize(("vectors", "called"), [(AVX2, ["_ZGVdN8v_sinf"] * 4), (NEON, ["sinf"])])
def test_maths_is_called_on_vectors_if_the_c_library_has_it(vectors, called):
    code = text(f"{OWN}; {LOAD}; %y = call float @sinf(float %x); {STORE}", vectors)
    assert re.findall(r"call .*@(\w*sinf)", code) == called


def test_only_what_crosses_a_barrier_and_is_dear_takes_memory():
    before = lowered(f"{OWN}; %u = {BARRIER}; {LOAD}; %y = fneg float %x; {STORE}").scratch_bytes
    across = lowered(f"{OWN}; {LOAD}; %u = {BARRIER}; %y = fneg float %x; {STORE}").scratch_bytes
    assert 64 * 4 <= across - before < 4 * 64 * 4


def test_a_shuffle_by_a_constant_is_one_permutation():
    shuffle = (
        "%l = and i32 %t, 31; %f = xor i32 %l, 1; "
        "%y = call i32 @ow_warps_shuffle32(i32 -1, i32 %x, i32 %f, ptr null, i32 0)"
    )
    code = text(f"{OWN}; %x = load i32, ptr %p, align 4; {shuffle}; store i32 %y, ptr %p, align 4")
    assert "<i32 1, i32 0, i32 3, i32 2," in code and "gather" not in code


def test_threads_that_sleep_are_left_to_the_runtimes_scheduler():
    assert f"{compiler.RUN}.step" in text("call void @ow_warps_sleep()")
    assert f"{compiler.RUN}.step" not in text(f"%u = {BARRIER}")


@pytest.mark.parametrize(
    ("features", "bits"), [("+sse2", 128), ("+avx2,+avx512f", 256), ("+avx512f,+avx512bw,+avx512vl,+avx512dq", 512)]
)
def test_the_width_follows_the_features(features, bits):
    assert VectorUnit.of(LlvmModule.of(f'attributes #0 = {{ "target-features"="{features}" }}')).vector_bits == bits


def test_vector_code_that_would_take_too_long_to_build_is_declined(monkeypatch):
    body = f"{OWN}; {LOAD}; %u = {BARRIER}; %y = fneg float %x; {STORE}"
    prepared = compiler.prepare(read(body), BLOCK)
    monkeypatch.setattr(compiler, "_MOST_INSTRUCTIONS", 30)
    with pytest.raises(Declined, match="too long to build"):
        compiler.lower(prepared, module_of(body), BLOCK, AVX2)
