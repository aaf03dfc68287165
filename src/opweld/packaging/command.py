"""The setuptools command that builds extensions on the light headers, and hands torch those that need its own."""

from __future__ import annotations

import contextlib
import copy
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import setuptools
import torch
from setuptools import errors
from torch.utils import cpp_extension

from opweld.errors import CompileError, Error
from opweld.frontends.extension import fallback
from opweld.frontends.extension.build import NeedsTorchHeaders
from opweld.frontends.extension.sources import Extension
from opweld.packaging import architectures, extension, settings
from opweld.packaging.installed import module_of
from opweld.packaging.warning import past_pip, warn

PYTHON_TAG = "cp310"
"""The built code has no symbol of Python, so it suits every Python that opweld does."""


class TorchExtension(setuptools.Extension):
    """An extension that is written against torch's headers."""

    substitute: str | None = None
    """The source of a Python module to install in place of the extension."""

    def described(self, name: str) -> Extension:
        macros = [f"-D{key}" if value is None else f"-D{key}={value}" for key, value in self.define_macros]
        macros += [f"-U{key}" for key in self.undef_macros]
        ldflags = [*self.extra_objects, *(f"-L{folder}" for folder in self.library_dirs)]
        ldflags += [f"-Wl,-rpath,{folder}" for folder in self.runtime_library_dirs]
        ldflags += [*(f"-l{library}" for library in self.libraries), *self.extra_link_args]
        # torch's own folders would hide the light headers.
        theirs = Path(torch.__file__).resolve().parent
        folders = [folder for folder in self.include_dirs if not Path(folder).resolve().is_relative_to(theirs)]
        made = Extension.of(name, self.sources, self._flags("cxx"), self._flags("nvcc"), None, folders)
        cflags, cuda_cflags = (*macros, *made.cflags), (*macros, *made.cuda_cflags)
        return replace(made, cflags=cflags, cuda_cflags=cuda_cflags, ldflags=tuple(map(str, ldflags)))

    def on_torch_headers(self, has_cuda: bool) -> setuptools.Extension:
        theirs = (cpp_extension.CUDAExtension if has_cuda else cpp_extension.CppExtension)(self.name, self.sources)
        made: Any = copy.copy(self)
        for key in ("include_dirs", "library_dirs", "libraries"):
            setattr(made, key, [*getattr(self, key), *getattr(theirs, key)])
        made.include_dirs = fallback.include_dirs(made.include_dirs)
        made.extra_compile_args = {
            key: fallback.compiler_flags(self._flags(key), for_nvcc=key == "nvcc") for key in ("cxx", "nvcc")
        }
        return made

    def _flags(self, compiler: str) -> tuple[str, ...]:
        given: Any = self.extra_compile_args
        return tuple(given.get(compiler) or () if isinstance(given, dict) else given)


class BuildExtension(cpp_extension.BuildExtension):
    """Stands in for torch's `BuildExtension`."""

    extensions: list[Any]
    _architectures: architectures.Architectures | None = None
    """Those that `opweld build` chose, if it runs this command."""

    def initialize_options(self) -> None:
        super().initialize_options()
        self._written: dict[str, str] = {}
        self._for_torch: list[setuptools.Extension] | None = None
        self._is_in_place = False

    def run(self) -> None:
        self._is_in_place = bool(self.inplace)  # setuptools turns it off while it builds
        super().run()
        wheel: Any = self.distribution.command_obj.get("bdist_wheel")
        if wheel and not self._for_torch:
            wheel.py_limited_api = PYTHON_TAG

    def build_extensions(self) -> None:
        """A project's subclass may override this and `build_extension`, to change flags or to forgive an error."""
        self._for_torch = [each for each in self.extensions if not isinstance(each, TorchExtension)]
        for each in [each for each in self.extensions if isinstance(each, TorchExtension)]:
            try:
                self.build_extension(each)
            except errors.CompileError:
                if not each.optional:
                    raise
                self.warn(f"the optional extension {each.name} did not build")
        if self._for_torch:
            with self._only_torch_extensions():
                try:
                    super().build_extensions()
                except RuntimeError as error:  # the compiler has already said why
                    raise errors.CompileError(f"torch's own build failed: {error}") from None

    def build_extension(self, ext: Any) -> None:
        if not isinstance(ext, TorchExtension) or any(ext is each for each in self._for_torch or ()):
            return super().build_extension(ext)
        with past_pip() as is_past_pip:
            try:
                left = self._build(ext)
            except (Error, ValueError, TypeError) as error:
                if not is_past_pip:
                    raise errors.CompileError(str(error)) from None
                print(f"opweld: error: {error}", file=sys.stderr)
                raise errors.CompileError(f"{ext.name} did not build: {str(error).splitlines()[0]}") from None
        self._for_torch = [*(self._for_torch or ()), *filter(None, [left])]

    def copy_extensions_to_source(self) -> None:
        with self._only_torch_extensions():
            super().copy_extensions_to_source()

    def get_outputs(self) -> list[str]:
        with self._only_torch_extensions():
            return sorted({*super().get_outputs(), *self._written})

    def get_output_mapping(self) -> dict[str, str]:
        with self._only_torch_extensions():
            return super().get_output_mapping() | (self._written if self.inplace else {})

    @contextlib.contextmanager
    def _only_torch_extensions(self) -> Iterator[None]:
        every = self.extensions
        self.extensions = every if self._for_torch is None else self._for_torch
        try:
            yield
        finally:
            self.extensions = every

    def _build(self, given: TorchExtension) -> setuptools.Extension | None:
        """Returns what is left for torch to build."""
        name = self.get_ext_fullname(given.name)
        library = self._library_path(name)
        if given.substitute is not None:
            self._record_outputs(name, library, extension.write_substitute(given.substitute, library))
            return None
        described = self._with_own_options(given).described(name)
        is_local = self._is_in_place or "install" in getattr(self.distribution, "commands", ())
        setting = settings.read(Path.cwd()).architectures
        chosen = self._architectures or architectures.choose(setting=setting, is_in_place=is_local)
        if not chosen.is_for_this_machine and library.name != f"{name.rpartition('.')[2]}.so":
            library = module_of(library).with_suffix(".abi3.so")
        gpus = chosen.names if described.has_cuda else ()
        targets = ", ".join(gpus if gpus and chosen.defers_cpu_code else [*gpus, "the CPU"])
        print(f"opweld: building {name} for {targets}", file=sys.stderr)
        try:
            built = extension.libraries(described, chosen)
        except NeedsTorchHeaders as error:
            if described.has_cuda and torch.version.cuda is None:
                raise CompileError(f"{error.cause}. So {name} needs torch's own headers, and a CUDA torch") from None
            on_cpu = "running its CUDA code on the CPU, " if described.has_cuda else ""
            warn(
                f"{name} is built on torch's own headers, which is slow and loses {on_cpu}checked mode and a portable "
                f"wheel: {error.cause}"
            )
            extension.remove(library)
            return given.on_torch_headers(described.has_cuda)
        written = extension.write(described, built, library, not self._is_in_place, chosen.is_for_this_machine)
        self._record_outputs(name, library, written)
        return None

    def _library_path(self, name: str) -> Path:
        """Where torch's own build would put the library."""
        file = Path(self.get_ext_filename(name))
        if not self._is_in_place:
            return Path(self.build_lib, file)
        packages: Any = self.get_finalized_command("build_py")
        return Path(packages.get_package_dir(name.rpartition(".")[0]), file.name).absolute()

    def _with_own_options(self, given: TorchExtension) -> TorchExtension:
        """Adds this command's macros and include folders, except for Python's own headers."""
        made = copy.copy(given)
        pythons = (sysconfig.get_path("include"), sysconfig.get_path("platinclude"), f"{sys.exec_prefix}/include")
        made.include_dirs = [*given.include_dirs, *(each for each in self.include_dirs if each not in pythons)]
        made.define_macros = [*given.define_macros, *(self.define or ())]
        return made

    def _record_outputs(self, name: str, library: Path, written: list[Path]) -> None:
        package = Path(self.build_lib, *name.split(".")[:-1])
        self._written |= {str(package / path.relative_to(library.parent)): str(path) for path in written}
