"""The commands and their options. Each command imports its module only when it runs."""

from __future__ import annotations

import math
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from opweld.cli.suites import NAMES, absent, advice
from opweld.errors import Error

app = typer.Typer(
    help="Write a CUDA kernel once and get a real PyTorch operator, on a GPU or a CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default, cuda if there is a GPU.")]
Arch = Annotated[
    list[str] | None,
    typer.Option(
        "--arch",
        metavar="ARCH",
        help="A GPU architecture such as 9.0, or cpu for none. It can be repeated. By default, TORCH_CUDA_ARCH_LIST, "
        "or this machine's GPUs, or 8.0 and 9.0.",
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        import opweld

        print(f"opweld {opweld.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    pass


def _chosen_device(given: str | None) -> str:
    import torch

    if given not in (None, "cpu", "cuda"):
        raise typer.BadParameter(f"expected cpu or cuda, got {given!r}", param_hint="--device")
    if given == "cuda" and not torch.cuda.is_available():
        raise typer.BadParameter("torch finds no GPU; see `opweld doctor`", param_hint="--device")
    return given or ("cuda" if torch.cuda.is_available() else "cpu")


@app.command()
def demo(
    scan: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE|metaballs]",
            help="A point cloud (.bin, .npy, .npz, .ply, .off, .pcd, .las, .laz, .xyz, .txt or .csv), or the word "
            "metaballs. By default, a generated street scene.",
        ),
    ] = None,
    device: Device = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The file to write: .png; for metaballs .gif; with --3d also .obj or .ply."
        ),
    ] = None,
    radius: Annotated[
        float | None, typer.Option(help="The ball query's radius. By default it suits the cloud.")
    ] = None,
    columns: Annotated[
        int | None, typer.Option(help="How many float32 values each point of a .bin file has, x y z first.", min=3)
    ] = None,
    frames: Annotated[int | None, typer.Option(help="How many frames of metaballs to draw.", min=1)] = None,
    solid: Annotated[bool, typer.Option("--3d", help="Mesh the metaballs in 3-D, and draw the mesh.")] = False,
) -> None:
    """Sample, query and group a point cloud beside plain PyTorch, or contour bouncing bubbles."""
    is_metaballs = scan == "metaballs"
    if solid and not is_metaballs:
        raise typer.BadParameter("it is only for `opweld demo metaballs`", param_hint="--3d")
    for option, given, applies, where in (
        ("--frames", frames, is_metaballs and not solid, "`opweld demo metaballs`, without --3d"),
        ("--radius", radius, not is_metaballs, "a point cloud"),
        ("--columns", columns, scan and not is_metaballs, "a .bin file"),
    ):
        if given is not None and not applies:
            typer.echo(f"opweld: ignoring {option}, which is only for {where}", err=True)
    if radius is not None and not 0 < radius < math.inf:
        raise typer.BadParameter(f"expected a positive number, got {radius}", param_hint="--radius")
    if solid:
        from opweld.cli import mesh_demo

        mesh_demo.run(_chosen_device(device), output)
    elif is_metaballs:
        from opweld.cli import metaballs_demo

        metaballs_demo.run(_chosen_device(device), output, frames)
    elif scan and scan.isidentifier() and not Path(scan).exists():
        raise typer.BadParameter(f"{scan!r} is neither a file nor the word metaballs")
    else:
        from opweld.cli import points_demo

        picture = output or Path("opweld-demo.png")
        points_demo.run(Path(scan) if scan else None, _chosen_device(device), picture, radius, columns)


@app.command()
def doctor() -> None:
    """Check torch, the GPU, the compilers and the cache, and say how to fix what is missing."""
    from opweld.cli import doctor

    raise typer.Exit(0 if doctor.run() else 1)


@app.command()
def new(name: Annotated[Path, typer.Argument(help="The project's folder, and its package's name.")]) -> None:
    """Write a small project: a kernel, its op and a test."""
    from opweld.cli import new_project

    print(*new_project.create(name), sep="\n")
    print(f"\nNext: cd {shlex.quote(str(name))}, then `pytest` (pip install pytest) or `opweld build`")


@app.command()
def build(
    project: Annotated[Path, typer.Argument(help="A project's folder, or a YAML registry.")] = Path("."),
    arch: Arch = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The wheel's folder. By default, the project's dist/.")
    ] = None,
    sdist: Annotated[bool, typer.Option("--sdist", hidden=True)] = False,
    editable: Annotated[bool, typer.Option("--editable", hidden=True)] = False,
) -> None:
    """Build a wheel with machine code for GPUs and CPUs. It needs no GPU, and the wheel needs no compiler."""
    from opweld.packaging.project import build

    print(build(project, output, arch or (), "sdist" if sdist else "editable" if editable else "wheel"))


@app.command()
def export(
    program: Annotated[Path, typer.Argument(help="A .pt2 file from torch.export.save.", exists=True, dir_okay=False)],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The library to write. By default, libNAME.so beside NAME.pt2."),
    ] = None,
    arch: Arch = None,
    modules: Annotated[
        list[str] | None,
        typer.Option(
            "--import", metavar="MODULE", help="A module or .py file that defines your ops. It can be repeated."
        ),
    ] = None,
    examples: Annotated[
        Path | None,
        typer.Option(
            help="For dynamic shapes: a torch.save file of a list of input tuples, one for each shape.",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
) -> None:
    """Write a saved program's ops as one shared library for libtorch. It runs with no Python and no compiler."""
    from opweld.cli import export

    print(
        export.run(program, output or program.with_name(f"lib{program.stem}.so"), arch or (), modules or (), examples)
    )


Skip = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="An extension of a setup.py to leave unbuilt. It can be repeated."),
]
_PASSES_ON = {"ignore_unknown_options": True, "allow_extra_args": True}


@app.command(context_settings=_PASSES_ON | {"allow_interspersed_args": False}, no_args_is_help=True)
def run(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SCRIPT|-m MODULE|COMMAND [ARGS]...", help="What to run, followed by its own arguments."
        ),
    ],
    check: Annotated[bool, typer.Option("--check", help="Run every kernel in checked mode.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="At the end, show what each kernel's lines cost.")] = False,
    arch: Annotated[str, typer.Option(help="On the CPU, run the code written for this GPU, such as sm_80.")] = "",
    skip: Skip = None,
) -> None:
    """Run a program with no edit: opweld builds its extensions, and with no GPU, CUDA means the CPU."""
    from opweld.redirection import launch
    from opweld.redirection.settings import Settings

    if check and profile:
        raise typer.BadParameter("nothing is profiled in checked mode; run it once with each", param_hint="--profile")
    launch.run(words, Settings(skip=tuple(skip or ())), check=check, profile=profile, arch=arch)


pip = typer.Typer(help="Install other people's projects with no edit.", no_args_is_help=True)
app.add_typer(pip, name="pip")


@pip.command(context_settings=_PASSES_ON, no_args_is_help=True)
def install(
    words: Annotated[list[str], typer.Argument(metavar="PATH [PIP'S ARGUMENTS]...", help="As for pip install.")],
    skip: Skip = None,
) -> None:
    """pip install, with opweld building the extensions. It needs no GPU, no nvcc and no CUDA torch."""
    from opweld.redirection import pip

    raise typer.Exit(pip.install(words, tuple(skip or ())))


@app.command()
def cache(action: Annotated[str, typer.Argument(help="list or clear.")] = "list") -> None:
    """List the builds in the cache, or clear it."""
    from opweld import cache

    if action not in ("list", "clear"):
        raise typer.BadParameter(f"expected list or clear, got {action!r}")
    builds = cache.builds()
    total = f"{len(builds)} builds, {sum(build.bytes for build in builds) / 1e6:.1f} MB, in {cache.folder()}"
    if action == "clear":
        cache.clear()
        total = f"Removed {total}"
    else:
        for build in builds:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(build.time))
            print(f"{when}  {build.bytes / 1e3:6.0f} kB  {build.path.name[:8]}  {build.label}")
    print(total)


@app.command()
def bench(
    suites: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(NAMES)}. By default, all that are found.")
    ] = None,
    device: Device = None,
    data: Annotated[Path | None, typer.Option(help="A folder of KITTI scans.", exists=True, file_okay=False)] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A smoke test, with small sizes and no slow comparisons.")
    ] = False,
) -> None:
    """Compare opweld's speed with other libraries'. Suites other than builds and calls need a clone of opweld."""
    from opweld.cli import report
    from opweld.cli.bench.harness import Settings

    for name in set(suites or ()) - set(NAMES):
        raise typer.BadParameter(f"no suite {name!r}; there are {', '.join(NAMES)}")
    wanted = suites or NAMES
    missing = absent(wanted)
    if suites and missing:
        raise Error(advice(missing))
    report.run_suites([name for name in wanted if name not in missing], Settings(_chosen_device(device), data, quick))
    if missing:
        print(f"\nNot run: {advice(missing)}.")


@app.command()
def check_npu() -> None:
    """Check the Ascend back end on this machine's NPU."""
    from opweld.cli import npu_check

    raise typer.Exit(0 if npu_check.run() else 1)
