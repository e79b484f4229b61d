"""Compile what the back end's host code launches, for a GPU that is not there, and print it as JSON.

    python ahead_of_time.py CAPABILITY [CASE ...]

Launches become compilations, so tensors stay on the CPU and results are never filled in. It needs a process
of its own, without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from hypstructure_ext import LabelTree
from hypstructure_ext.backends import triton as backend
from hypstructure_ext.backends.interface import Labels, Lift, Objective, Placing, Remap
from hypstructure_ext.backends.triton.probe import probe_kernel


def loss(batch, tree, dim, dtype, metric="poincare_mean", soft=False, c=1.0):
    tree = LabelTree.builtin(tree)
    z = torch.zeros(batch, dim, dtype=dtype)
    y = torch.zeros(batch, tree.num_classes) if soft else torch.zeros(batch, dtype=torch.int64)
    labels = Labels(y, tree.num_classes, -100)
    lift = Lift("tangent" if metric == "poincare_mean" else "euclidean", c, 4e-3)
    pooled = backend.pool(z, labels, lift, False)
    objective = Objective(metric, c, 4e-3, False, 1, 1.0, -1.0, 0.01)
    result = torch.promote_types(dtype, torch.float32)
    value, _, dsums = backend.correlate(pooled, tree.tables(z.device), objective, result, True)
    backend.unpool(z, labels, lift, pooled.slots, dsums, value, isinstance(c, torch.Tensor))


def prototypes(batch, dim, dtype):
    tree = LabelTree.builtin("cifar100")
    z, y = torch.zeros(batch, dim, dtype=dtype), torch.zeros(batch, dtype=torch.int64)
    pooled = backend.pool(z, Labels(y, tree.num_classes, -100), Lift("tangent", 1.0, 4e-3), False)
    inputs = pooled, tree.tables(z.device), Placing("poincare_mean", 1.0, 4e-3)
    backend.prototypes_backward(*inputs, backend.prototypes(*inputs, dtype)[0])


def geometry(batch, dim, dtype):
    x, y = torch.zeros(batch, dim, dtype=dtype), torch.zeros(batch + 1, dim, dtype=dtype)
    backend.remap(x, Remap("tangent", "poincare", 1.0, 4e-3))
    backend.remap_backward(x, Remap("poincare", "tangent", 1.0, 1.0), x)
    backend.distances_backward(x, y, 1.0, *backend.distances(x, y, 1.0))


CASES = {
    "small": lambda batch: loss(batch, "cifar100", 512, torch.float32),
    "large": lambda batch: loss(batch, "imagenet1k", 2048, torch.bfloat16),
    "float64": lambda batch: loss(
        batch, "inat2021", 33, torch.float64, "poincare_exp", soft=True, c=torch.ones((), dtype=torch.float64)
    ),
    "prototypes": lambda batch: prototypes(batch, 512, torch.float32),
    "geometry": lambda batch: geometry(batch, 512, torch.float32),
    "probe": lambda _: probe_kernel[(1,)](torch.zeros(2, 16, 16, dtype=torch.float64)),
}


def resources(compiled):
    """ptxas's own report."""
    architecture = re.search(r"\.target (\w+)", compiled.asm["ptx"])[1]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(compiled.asm["ptx"])
        command = [triton.knobs.nvidia.ptxas.path, "-v", f"--gpu-name={architecture}", source.name]
        report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    return {
        "registers": int(re.search(r"Used (\d+) registers", report)[1]),
        "spilled_bytes": sum(map(int, re.findall(r"(\d+) bytes spill stores", report))),
        "shared_bytes": compiled.metadata.shared,
    }


def compile_instead_of_launching(capability):
    """Returns the list that each launch's compiled kernel is added to."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
        )
    )
    launches, run = [], triton.JITFunction.run
    triton.JITFunction.run = lambda *args, **options: launches.append(
        run(*args, **options | {"warmup": True})
    )
    return launches


def main(capability, *cases):
    launches, report = compile_instead_of_launching(int(capability)), {}
    for case in cases or CASES:
        launches.clear()
        CASES[case](512)
        first = list(launches)
        launches.clear()
        CASES[case](512)
        step = list(launches)
        for batch in (1, 2, 16, 17, 99, 100, 1000, 4096, 5001):
            CASES[case](batch)
        report[case] = {
            "launches": [kernel.name for kernel in step],
            "recompiled": sorted({kernel.name for kernel in launches if kernel not in first}),
            "kernels": [
                {
                    "name": kernel.name,
                    "in_step": kernel in step,
                    "ttir": kernel.asm["ttir"],
                    "ptx": kernel.asm["ptx"],
                    **resources(kernel),
                }
                for kernel in dict.fromkeys(first)
            ],
        }
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
