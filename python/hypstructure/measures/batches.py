"""What the loss sees of a set of features when they come in batches."""

from typing import Any

import numpy as np
import torch

from hypstructure_ext import LabelTree, diagnose

from .arrays import Array, as_tensors, sample_rows


def batch_diagnostics(
    features: Array,
    labels: Array,
    tree: LabelTree,
    batch_size: int,
    *,
    batches: int = 50,
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """Each field of `diagnose`, which takes the `options`, as its mean over random batches."""
    z, y = as_tensors(features, labels, tree.num_classes)
    rng = np.random.default_rng(seed)
    drawn = (sample_rows(len(z), batch_size, rng) for _ in range(batches))
    found = [diagnose(z[rows], y[rows], tree, **options)._asdict() for rows in drawn]
    return {name: torch.stack([one[name] for one in found]).double().nanmean(0).tolist() for name in found[0]}
