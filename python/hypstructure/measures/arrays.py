"""What the measures take as input: NumPy arrays, or tensors on any device."""

import numpy as np
import torch
from sklearn.preprocessing import normalize

Array = np.ndarray | torch.Tensor


def as_numpy(values: Array) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    values = values.detach().cpu()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def as_features(values: Array, name: str = "features") -> np.ndarray:
    """A finite `[N, D]` array with at least one row; float32 stays so, and the rest becomes float64."""
    rows = as_numpy(values)
    if rows.ndim != 2 or rows.size == 0:
        raise ValueError(f"{name} must be [rows, dimensions] and not empty, but have shape {rows.shape}")
    broken = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    if len(broken):
        raise ValueError(f"{name} hold NaN or infinity in {len(broken)} rows, first in row {broken[0]}")
    return np.ascontiguousarray(rows, dtype=np.float32 if rows.dtype == np.float32 else np.float64)


def as_float64(values: Array, name: str = "features") -> np.ndarray:
    return as_features(values, name).astype(np.float64, copy=False)


def as_labels(values: Array, rows: int, num_classes: int | None = None) -> np.ndarray:
    """Class indices as int64, for `rows` rows. A negative one would wrap round silently, so it is refused."""
    labels = as_numpy(values)
    if labels.dtype.kind not in "iu" or labels.shape[:1] != (rows,) or rows == 0:
        raise ValueError(f"expected integer labels for {rows} rows, but got {labels.dtype} {labels.shape}")
    if labels.min() < 0:
        raise ValueError(f"labels must be class indices, but one is {labels.min()}")
    if num_classes is not None and labels.max() >= num_classes:
        raise ValueError(f"label {labels.max()} is outside the tree, which has {num_classes} classes")
    return labels.astype(np.int64, copy=False)


def as_tensors(features: Array, labels: Array, num_classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Checked features and labels as CPU tensors, which is what the library's kernels take."""
    rows = as_features(features)
    return torch.as_tensor(rows), torch.as_tensor(as_labels(labels, len(rows), num_classes))


def unit_rows(features: Array) -> np.ndarray:
    """Each row scaled to length 1, in float64. A zero row stays zero."""
    return normalize(as_features(features).astype(np.float64), copy=False)


def sample_rows(total: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """At most `limit` distinct indices below `total`, in random order."""
    return rng.choice(total, min(total, limit), replace=False)
