"""The setuptools command that builds extensions on the light headers, and hands torch those that need its own."""

from __future__ import annotations

import contextlib
import copy
import importlib.machinery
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
from opweld.packaging.warning import warn

PYTHON_TAG = "cp310"
"""The built code has no symbol of Python, so it suits every Python that opweld does."""


class TorchExtension(setuptools.Extension):
    """An extension that is written against torch's headers."""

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

    def run(self) -> None:
        try:
            left = [self._build(each) if isinstance(each, TorchExtension) else each for each in self.extensions]
        except (Error, ValueError, TypeError) as error:
            raise errors.CompileError(str(error)) from None
        self._for_torch = [each for each in left if each is not None]
        with self._torch_alone():
            try:
                super().run()
            except RuntimeError as error:  # the compiler has already said why
                raise errors.CompileError(f"torch's own build failed: {error}") from None
        wheel: Any = self.distribution.command_obj.get("bdist_wheel")
        if wheel and not self._for_torch:
            wheel.py_limited_api = PYTHON_TAG

    def get_outputs(self) -> list[str]:
        with self._torch_alone():
            return sorted({*super().get_outputs(), *self._written})

    def get_output_mapping(self) -> dict[str, str]:
        with self._torch_alone():
            return super().get_output_mapping() | (self._written if self.inplace else {})

    @contextlib.contextmanager
    def _torch_alone(self) -> Iterator[None]:
        every = self.extensions
        self.extensions = every if self._for_torch is None else self._for_torch
        try:
            yield
        finally:
            self.extensions = every

    def _build(self, given: TorchExtension) -> setuptools.Extension | None:
        """Returns what is left for torch to build."""
        name = self.get_ext_fullname(given.name)
        described = given.described(name)
        *packages, short = name.split(".")
        folder = Path(self.get_ext_fullpath(given.name)).parent
        chosen = self._architectures or architectures.choose(setting=settings.read(Path.cwd()).architectures)
        try:
            built = extension.libraries(described, chosen)
        except NeedsTorchHeaders as error:
            if described.has_cuda and torch.version.cuda is None:
                raise CompileError(f"{error.cause}. So {name} needs torch's own headers, and a CUDA torch") from None
            lost = (
                "running its CUDA code on the CPU, " if described.has_cuda else ""
            ) + "checked mode and a portable wheel"
            warn(f"{name} is built on torch's own headers, which is slow and loses {lost}: {error.cause}")
            extension.remove(folder / f"{short}.py")
            return given.on_torch_headers(described.has_cuda)
        for path in extension.write(described, built, folder / f"{short}.py", copies_sources=not self.inplace):
            self._written[str(Path(self.build_lib, *packages, path.relative_to(folder)))] = str(path)
        # Python would import what an earlier build by torch left, in place of the new module.
        for suffix in importlib.machinery.EXTENSION_SUFFIXES:
            (folder / f"{short}{suffix}").unlink(missing_ok=True)
        return None
