"""Time and peak memory of each evaluation measure, and `max_min_product` against plain PyTorch.

    python bench/measures.py [--sizes small cifar100 inat2021] [--only MEASURE ...] [--features FILE.npz]

Each measure runs once, in a process of its own. Memory is that process's peak, and how much of it the measure
added to the imports and the inputs.
"""

import argparse
import resource
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch

from hypstructure import measures
from hypstructure_ext import LabelTree, max_min_product

# tree, training rows, test rows, OOD rows, dimension
SIZES = {
    "small": ("cifar10", 1000, 500, 500, 16),
    "cifar100": ("cifar100", 50_000, 10_000, 3200, 512),
    "inat2021": ("inat2021", 50_000, 30_000, 3200, 128),
}
REQUIRED_SPEEDUP = 5


class Inputs(NamedTuple):
    train: np.ndarray
    train_y: np.ndarray
    test: np.ndarray
    test_y: np.ndarray
    tree: LabelTree
    ood: np.ndarray


MEASURES: dict[str, Callable[[Inputs], Any]] = {
    "knn_accuracy": lambda x: measures.accuracies(measures.knn_votes(*x[:3]), x.test_y, x.tree),
    "cpcc": lambda x: measures.cpcc(x.test, x.test_y, x.tree),
    "shuffled_cpcc": lambda x: measures.shuffled_cpcc(x.test, x.test_y, x.tree),
    "cpcc_interval": lambda x: measures.cpcc_interval(x.test, x.test_y, x.tree),
    "delta_rel": lambda x: measures.delta_rel(x.test),
    "mahalanobis": lambda x: measures.mahalanobis_scores(x.train, x.test),
    "class_mahalanobis": lambda x: measures.class_mahalanobis_scores(*x[:3]),
    "knn_scores": lambda x: measures.knn_scores(x.train, x.test),
    "kernel_spectrum": lambda x: measures.kernel_spectrum(x.test),
    "batch_diagnostics": lambda x: measures.batch_diagnostics(x.train, x.train_y, x.tree, 512),
    "class_distances": lambda x: measures.class_distances(x.test, x.test_y, x.tree),
    "measure": lambda x: measures.measure(*x[:5], ood={"ood": x.ood}),
    "hyperbolic_umap": lambda x: measures.hyperbolic_umap(x.test[:3600]),
}


def make_inputs(size: str, features: str | None) -> Inputs:
    name, train_rows, test_rows, ood_rows, dimension = SIZES[size]
    tree, rng = LabelTree.builtin(name), np.random.default_rng(0)
    noise = partial(rng.standard_normal, dtype=np.float32)
    if features and size == "cifar100":
        with np.load(features) as file:
            arrays = [file[key] for key in ("train_x", "train_y", "test_x", "test_y")]
        return Inputs(*arrays, tree, noise((ood_rows, arrays[0].shape[1])))
    means, arrays = noise((tree.num_classes, dimension)), []
    for rows in (train_rows, test_rows):
        labels = np.arange(rows) % tree.num_classes
        x = means[labels]
        for block in np.array_split(x, 50):  # so that making the inputs sets no peak
            block += noise(block.shape)
        arrays += [x, labels]
    return Inputs(*arrays, tree, noise((ood_rows, dimension)))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def run_measure(name: str, size: str, features: str | None) -> str:
    inputs = make_inputs(size, features)
    before, start = peak_megabytes(), time.perf_counter()
    MEASURES[name](inputs)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    return f"{size:9} {name:18} {seconds:8.3f} s {peak:6.0f} MB peak {peak - before:6.0f} MB added"


def plain_max_min(a: torch.Tensor, b: torch.Tensor, rows: int) -> torch.Tensor:
    return torch.cat([torch.minimum(block[:, :, None], b).amax(dim=1) for block in a.split(rows)])


def plain_running_max(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    result, term = torch.full_like(a, -torch.inf), torch.empty_like(a)
    for column, row in zip(a.T, b, strict=True):
        torch.maximum(result, torch.minimum(column[:, None], row, out=term), out=result)
    return result


def race_max_min(n: int) -> float:
    """Ours against the fastest of three plain versions, none of which needs n³ memory."""
    a = torch.rand(n, n, generator=torch.Generator().manual_seed(0))
    rivals = [partial(plain_max_min, rows=1), partial(plain_max_min, rows=8), plain_running_max]
    torch.testing.assert_close(max_min_product(a, a), rivals[0](a, a), rtol=0, atol=0)
    ours, *plain = (
        min(timeit.repeat(partial(f, a, a), number=1, repeat=3)) for f in [max_min_product, *rivals]
    )
    speedup = min(plain) / ours
    print(
        f"max_min_product n={n}: {ours * 1e3:.2f} ms, plain PyTorch {min(plain) * 1e3:.2f} ms, {speedup:.1f}x"
    )
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "cifar100"])
    parser.add_argument("--only", nargs="+", choices=[*MEASURES, "max_min"], default=[*MEASURES, "max_min"])
    parser.add_argument("--features", help="real CIFAR-100 features for that size, as `train` takes them")
    args = parser.parse_args()
    for size in args.sizes:
        for name in filter(MEASURES.__contains__, args.only):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                print(process.submit(run_measure, name, size, args.features).result(), flush=True)
    if "max_min" in args.only:
        race_max_min(200)
        if not race_max_min(1500) >= REQUIRED_SPEEDUP:
            sys.exit(f"max_min_product is less than {REQUIRED_SPEEDUP}x plain PyTorch")


if __name__ == "__main__":
    main()
