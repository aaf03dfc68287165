"""Gives NVRTC what nvcc's flags ask for, and the headers that nvcc would find."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opweld.toolchain.flags import Option

# These concern host code, linking, nvcc's own files or its warnings, or ask for what NVRTC always does.
_WITHOUT_EFFECT = """
    O g debug pg m m64 c compile shared x t l L ccbin allow-unsupported-compiler cudart default-stream
    Xlinker Xnvlink Xfatbin dlto dlink-time-opt compress-mode no-compress static-global-template-stub
    forward-unknown-to-host-compiler forward-unknown-to-host-linker forward-unknown-opts use-local-env
    keep keep-dir save-temps v verbose res-usage resource-usage src-in-ptx source-in-ptx ftemplate-backtrace-limit
    expt-relaxed-constexpr expt-extended-lambda extended-lambda rdc dc device-c
"""

HOST_HEADERS = """
    any atomic barrier bit bitset ccomplex cctype cerrno cfenv charconv chrono ciso646 clocale codecvt compare complex
    concepts condition_variable coroutine csetjmp csignal cstdalign cstdarg cstdbool ctgmath ctime cuchar cwchar cwctype
    deque exception execution expected filesystem flat_map flat_set format forward_list fstream functional future
    generator iomanip ios iosfwd iostream istream iterator latch list locale map mdspan memory memory_resource mutex new
    numbers numeric optional ostream print queue random ranges ratio regex scoped_allocator semaphore set shared_mutex
    source_location span spanstream sstream stack stacktrace stdexcept stdfloat stop_token streambuf string string_view
    strstream syncstream system_error thread tuple typeindex typeinfo unordered_map unordered_set valarray variant
    vector version
    complex.h ctype.h errno.h fenv.h iso646.h locale.h setjmp.h signal.h stdalign.h stdarg.h stdatomic.h stdbool.h
    stdnoreturn.h tgmath.h threads.h time.h uchar.h wchar.h wctype.h
    alloca.h bits/stdc++.h dlfcn.h fcntl.h getopt.h malloc.h memory.h omp.h pthread.h strings.h sys/mman.h sys/stat.h
    sys/time.h sys/types.h unistd.h
"""
"""Headers that only host code needs. Under NVRTC they can be included, and are empty."""


def translated(options: Iterable[Option]) -> Iterator[str]:
    """nvcc's options as NVRTC's. Unknown ones are passed on, for NVRTC to accept or reject."""
    for option in options:
        name = option.name.lstrip("-")
        if name == "ftemplate-depth":
            yield f"-Xcudafe=--pending_instantiations={option.value}"
        elif not (option.is_architecture or name.startswith("W") or name in _WITHOUT_EFFECT.split()):
            yield str(option)
