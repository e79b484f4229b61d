"""Features in an .npz: `train_x`, `train_y`, `test_x`, `test_y` and optionally `classes`; or just `x`."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .dataset import Dataset, Split, few


def read_feature_dataset(path: Path) -> Dataset:
    arrays = _read(path, ("train_x", "train_y", "test_x", "test_y"), optional=("classes",))
    train_x, test_x = (_features(arrays[key], f"{key} in {path}") for key in ("train_x", "test_x"))
    if train_x.shape[1] != test_x.shape[1]:
        raise ValueError(f"in {path}, train_x has {train_x.shape[1]} columns and test_x {test_x.shape[1]}")
    train_y = _labels(arrays["train_y"], len(train_x), f"train_y in {path}")
    test_y = _labels(arrays["test_y"], len(test_x), f"test_y in {path}")
    by_name = train_y.dtype.kind == "U"
    if by_name != (test_y.dtype.kind == "U"):
        raise ValueError(f"in {path}, one of train_y and test_y holds names and the other numbers")

    values, labels = np.unique(np.concatenate([train_y, test_y]), return_inverse=True)
    classes = [str(value) for value in values]
    if "classes" in arrays:
        listed = _labels(arrays["classes"], arrays["classes"].size, f"classes in {path}")
        classes = [str(name) for name in listed]
        if repeated := [name for name, count in Counter(classes).items() if count > 1]:
            raise ValueError(f"classes in {path} repeats {few(repeated)}")
        index_of = {name if by_name else index: index for index, name in enumerate(classes)}
        if strays := [str(value) for value in values.tolist() if value not in index_of]:
            expected = "among its classes" if by_name else f"indices into its {len(classes)} classes"
            raise ValueError(f"the labels {few(strays)} in {path} are not {expected}")
        labels = np.array([index_of[value] for value in values.tolist()])[labels]

    train_labels, test_labels = torch.from_numpy(labels).long().split([len(train_x), len(test_x)])
    named = by_name or "classes" in arrays
    return Dataset(classes, Split(train_x, train_labels), Split(test_x, test_labels), named)


def read_features(path: Path) -> Tensor:
    return _features(_read(path, ("x",))["x"], f"x in {path}")


def _read(path: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an .npz file, or is cut short: write one with numpy.savez")
    with np.load(path, allow_pickle=False) as archive:
        if missing := [key for key in required if key not in archive]:
            raise ValueError(f"{path} lacks {few(missing)}; it holds {few(list(archive))}")
        arrays = {}
        for key in filter(archive.__contains__, required + optional):
            try:
                arrays[key] = archive[key]
            except ValueError as error:
                raise ValueError(
                    f"cannot read {key} in {path} ({error}): save it as numbers, or with .astype(str)"
                ) from error
            except (zipfile.BadZipFile, zlib.error) as error:
                raise ValueError(f"{path} is damaged: {error}") from error
    return arrays


def _features(array: np.ndarray, where: str) -> Tensor:
    if (
        array.dtype.kind not in "fiub"
        or array.ndim < 2
        or not array.size
        or max(array.shape[2:], default=1) > 1
    ):
        raise ValueError(f"{where} must be numbers of shape [rows, columns], not {array.dtype} {array.shape}")
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(array.reshape(array.shape[:2]), dtype=np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise ValueError(f"{where} is NaN or infinite as float32 in {len(bad)} rows, first in row {bad[0]}")
    return torch.from_numpy(rows)


def _labels(array: np.ndarray, rows: int, where: str) -> np.ndarray:
    """Names as text, or whole numbers as int64."""
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{where} must be a list of {rows} labels, not of shape {array.shape}")
    labels = array.ravel()
    if labels.dtype.kind in "SU":
        return np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
    if labels.dtype.kind not in "fiub" or not (np.isfinite(labels).all() and (labels % 1 == 0).all()):
        raise ValueError(f"{where} must hold names or whole numbers")
    return labels.astype(np.int64)
