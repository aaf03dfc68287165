"""Builds the functions of a library, in parallel, for the CPU and the chosen GPUs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opweld.errors import CompileError, SignatureError
from opweld.kernels import parameters
from opweld.packaging.architectures import Architectures
from opweld.packaging.export.contents import Code, File, StoredFunction
from opweld.packaging.jobs import Job, cpu_jobs, gpu_jobs
from opweld.toolchain import elf, machines, nvrtc
from opweld.toolchain.architectures import number_of
from opweld.toolchain.request import Request

NO_GPUS = "it was exported for the CPU alone"
_ANY_LATER = 9999

Describe = Callable[[Sequence[int], int], tuple[Sequence[str], bytes]]
"""Takes a build's parameter codes and the index of its function head, and returns the parameters' names and where
their values come from. It raises if the signature cannot supply them.
"""


class Built(NamedTuple):
    job: Job
    file: File
    symbol: str
    launches: bool
    codes: Sequence[int]
    head: int


Failure = CompileError | SignatureError


@dataclass
class Function:
    number: int
    request: Request
    describe: Describe
    builds: dict[tuple[str, ...], tuple[Job, Future[Built]]] = field(default_factory=dict)
    """By targets."""

    def outcomes(self, on_gpu: bool) -> Iterator[Built | Failure]:
        """Waits for each build."""
        for job, build in self.builds.values():
            if bool(job.cuda) == on_gpu:
                yield self.outcome(build)

    def outcome(self, build: Future[Built]) -> Built | Failure:
        try:
            built = build.result()
            self.describe(built.codes, built.head)
        except (CompileError, SignatureError) as error:
            return error
        return built

    def failure(self, on_gpu: bool) -> Failure | None:
        """Why it has no code for that kind of device, though some was asked for."""
        outcomes = list(self.outcomes(on_gpu))
        failures = [each for each in outcomes if not isinstance(each, Built)]
        return failures[0] if failures and len(failures) == len(outcomes) else None

    def stored(self) -> StoredFunction:
        built = [each for on_gpu in (False, True) for each in self.outcomes(on_gpu) if isinstance(each, Built)]
        code = [self._code(each, target) for each in built for target in each.job.targets]
        code.sort(key=lambda each: (each.target.startswith("compute_"), -each.least))
        lacks = [summary(failure) if (failure := self.failure(on_gpu)) else NO_GPUS for on_gpu in (False, True)]
        return StoredFunction(self.request.label, self.request.is_kernel, lacks, code)

    def _code(self, built: Built, target: str) -> Code:
        cuda = built.job.cuda
        if not cuda:
            least, most, driver = 0 if target == machines.BASELINE else 3, _ANY_LATER, 0
        else:
            least = number_of(target)
            most = max(
                each for each in (least, least // 10 * 10 + 9, _ANY_LATER) if machines.runs_on(target, f"sm_{each}")
            )
            driver = cuda if target.startswith("compute_") else cuda // 1000 * 1000
        names, sources = self.describe(built.codes, built.head)
        return Code(
            target,
            bool(cuda),
            least,
            most,
            driver,
            built.file,
            built.symbol,
            built.launches,
            built.codes,
            names,
            sources,
        )


def summary(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Functions:
    def __init__(self, architectures: Architectures, pool: Executor) -> None:
        self.architectures = architectures
        self._pool = pool
        self._known: dict[tuple[Request, object], Function] = {}

    def add(self, request: Request, describe: Describe, gpus: Sequence[str] | None, owner: object = None) -> Function:
        """Starts its builds for these architectures, or with None for the CPU. Equal requests of one `owner` are
        one function.
        """
        function = self._known.setdefault((request, owner), Function(len(self._known), request, describe))
        if gpus is None:
            jobs = cpu_jobs(request, self.architectures)
        else:
            jobs = gpu_jobs(request, replace(self.architectures, names=tuple(gpus)))
        for job in jobs:
            if job.targets not in function.builds:
                function.builds[job.targets] = job, self._pool.submit(_build, job)
        return function

    def stored(self) -> list[StoredFunction]:
        return [function.stored() for function in self._known.values()]


def _build(job: Job) -> Built:
    request = job.portable_request
    entry = job.backend.build(request)
    if entry.facts.get("is_idle"):
        raise CompileError(f"{request.label} does nothing on the CPU, as an #if leaves its work out")
    file = File((entry.folder / entry.facts.get("library", nvrtc.IMAGE)).read_bytes())
    codes, head = parameters.of_build(job.backend, request, entry)
    if "library" in entry.facts:
        return Built(job, file, "", False, codes, head)
    if job.targets[0].startswith("compute_") and elf.is_elf(file):
        raise CompileError(f"{request.label} launches kernels, so it has no PTX")
    return Built(job, file, entry.facts["symbol"], entry.facts["launches"], codes, head)
