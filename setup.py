"""Drives CMake. Everything else about the package is in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, find_namespace_packages, setup
from setuptools.command.build_ext import build_ext


def cuda_architectures() -> str:
    """TORCH_CUDA_ARCH_LIST, such as "8.0;9.0+PTX", in CMake's spelling."""
    found = re.findall(r"(\d+)\.(\d[af]?)(\+PTX)?", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    return ";".join(major + minor + ("" if ptx else "-real") for major, minor, ptx in found)


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(ext.name)).resolve().parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "HYP_CUDA": os.environ.get("HYPSTRUCTURE_CUDA", "1"),
            "HYP_CUDA_ARCHITECTURES": cuda_architectures(),
        }
        # An environment that was not activated still has its own cmake and ninja.
        folders = [os.environ.get("PATH", ""), Path(sys.executable).parent]
        folders += [Path(os.environ["CUDA_HOME"], "bin")] if "CUDA_HOME" in os.environ else []
        path = os.pathsep.join(map(str, folders))
        if not (shutil.which("cmake", path=path) and shutil.which("ninja", path=path)):
            raise SystemExit("Without build isolation, first run: pip install cmake ninja pybind11")
        with tempfile.TemporaryDirectory() as build:  # a kept one would remember that nvcc was missing
            configure = ["-G", "Ninja", "-S", Path(__file__).parent, "-B", build]
            configure += [f"-D{name}={value}" for name, value in options.items()]
            for arguments in (configure, ["--build", build]):
                if subprocess.run(["cmake", *arguments], env={**os.environ, "PATH": path}).returncode:
                    raise SystemExit(
                        "The kernels did not build; see above. HYPSTRUCTURE_CUDA=0 leaves CUDA out."
                    )


setup(
    packages=find_namespace_packages(include=["hypstructure_ext*"]) + find_namespace_packages("python"),
    package_dir={"hypstructure": "python/hypstructure"},
    package_data={
        "": ["py.typed", *(f"**/*.{kind}" for kind in ("txt", "json", "gz", "xz", "toml", "html", "css"))]
    },
    # Top-level, so that it is still found when the source folder shadows the installed package.
    ext_modules=[Extension("_hypstructure_kernels", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
