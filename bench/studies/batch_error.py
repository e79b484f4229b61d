"""The bias and spread of a batch's CPCC against that of all rows, and how often the bootstrap interval holds.

The rows are the 40,000 CIFAR-100 images that a head trained with the stable preset has not seen.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from extract_features import TRAIN_PER_CLASS
from torch import Tensor
from trials import HEAD, print_table, study_parser, trained

from hypstructure.measures import cpcc_interval
from hypstructure_ext import HypStructureLoss, LabelTree, diagnose, hyp_cpcc

BATCH_SIZES = (128, 256, 512, 1024, 2048, 4096, 10_000)
BATCHES = 100
WARM_UP_ROWS = 20_000  # an epoch, for the running sums to settle
TEST_ROWS_PER_CLASS = 20
TEST_SETS = 200


def unseen_rows(features: Path, out: Path) -> tuple[Tensor, Tensor, LabelTree]:
    run = trained(out / "test/cifar100/stable", 0, **HEAD, data=features / "cifar100.npz", method="stable")
    full = np.load(features / "cifar100_full.npz")
    labels = full["train_y"]
    unseen = np.arange(len(labels)) - np.searchsorted(labels, labels) >= TRAIN_PER_CLASS
    with torch.no_grad():
        z = run.network(torch.from_numpy(np.concatenate([full["train_x"][unseen], full["test_x"]])))
    return z, torch.from_numpy(np.concatenate([labels[unseen], full["test_y"]])), run.tree


def errors(z: Tensor, y: Tensor, tree: LabelTree) -> Iterator[dict[str, str]]:
    leaves, nodes = (hyp_cpcc(z, y, tree, leaf_only=leaf_only).item() for leaf_only in (True, False))
    print(f"All rows: {leaves:.3f} over leaves, {nodes:.3f} over all nodes. Below: bias ± deviation.")
    for size in BATCH_SIZES:
        preset, found = HypStructureLoss.stable(tree), []
        for _ in range(WARM_UP_ROWS // size + BATCHES):
            rows = torch.randperm(len(y))[:size]
            batch = z[rows], y[rows]
            preset(*batch)
            values = hyp_cpcc(*batch, tree), hyp_cpcc(*batch, tree, leaf_only=True), preset.last_cpcc
            found.append([*map(float, values), float(diagnose(*batch, tree).single_row_classes)])
        *gaps, singles = (np.array(found[-BATCHES:]) - [nodes, leaves, leaves, 0]).T
        cells = [f"{gap.mean():+.3f} ± {gap.std(ddof=1):.3f}" for gap in gaps]
        named = zip(["all nodes", "leaves", "leaves, running sums"], cells, strict=True)
        yield {"batch": f"{size:,}", "single-row classes": f"{singles.mean():.1f}", **dict(named)}


def coverage(z: Tensor, y: Tensor, tree: LabelTree) -> dict[str, str]:
    by_class = y.argsort(stable=True).view(tree.num_classes, -1)
    intervals = []
    for seed in range(TEST_SETS):
        drawn = torch.randint(by_class.shape[1], (tree.num_classes, TEST_ROWS_PER_CLASS))
        rows = by_class.gather(1, drawn).flatten()
        intervals.append(cpcc_interval(z[rows], y[rows], tree, leaf_only=True, seed=seed))
    low, high = np.array(intervals).T
    targets = {
        "holds the mean of such sets": (low + high).mean() / 2,
        "holds the value of all rows": hyp_cpcc(z, y, tree, leaf_only=True).item(),
    }
    held = {name: f"{np.mean((low <= value) & (value <= high)):.1%}" for name, value in targets.items()}
    return {"test sets": str(TEST_SETS), "95% interval": f"± {(high - low).mean() / 2:.3f}", **held}


def main() -> None:
    args = study_parser(__doc__).parse_args()
    z, y, tree = unseen_rows(args.features, args.out)
    torch.manual_seed(0)
    print_table(errors(z, y, tree))
    print_table([coverage(z, y, tree)])


if __name__ == "__main__":
    main()
