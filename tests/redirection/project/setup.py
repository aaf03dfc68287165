"""Asks what the setup.py files of public projects ask, and is written for torch alone."""

import glob
import os
import subprocess
import urllib.request

import torch
from pkg_resources import parse_version
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

sources, extension = ["csrc/bindings.cpp"], CppExtension
if torch.cuda.is_available() and CUDA_HOME is not None:
    sources, extension = sources + glob.glob("csrc/cuda/scale*.cu"), CUDAExtension
    said = subprocess.check_output([f"{CUDA_HOME}/bin/nvcc", "-V"], text=True)
    assert parse_version(said.split("release ")[1].split(",")[0]).major == parse_version(torch.version.cuda).major
    assert max(torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())) >= (6, 0)
    os.environ["TORCH_CUDA_ARCH_LIST"] = "3.5;7.5;8.0"


class Build(BuildExtension):
    def build_extensions(self):
        for each in self.extensions:
            each.define_macros.append(("FACTOR", "3"))
        super().build_extensions()


class Download(bdist_wheel):
    def run(self):
        urllib.request.urlretrieve("file:///no/such/prebuilt.whl")


setup(
    name="theirs",
    version="1",
    packages=["theirs"],
    ext_modules=[
        extension("theirs._C", sources, extra_compile_args={"nvcc": ["-I" + os.path.abspath("vendor")]}),
        CppExtension("theirs._ops", ["csrc/ops.cpp"]),
        CUDAExtension("theirs.pointnet2_batch_cuda", ["csrc/unbuildable.cu"]),
        CUDAExtension("theirs.extra", ["csrc/unbuildable.cu"]),
    ],
    cmdclass={"build_ext": Build.with_options(no_python_abi_suffix=True, use_ninja=False), "bdist_wheel": Download},
)
