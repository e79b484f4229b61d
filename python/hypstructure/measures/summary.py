"""Every measure of one set of features, in the shape of `metrics.json`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hypstructure_ext import LabelTree

from .accuracy import VOTERS, accuracies
from .arrays import Array, as_features, as_float64, as_labels, unit_rows
from .correlation import cpcc, cpcc_interval, shuffled_cpcc
from .hyperbolicity import ROWS, delta_rel, noise_delta_rel
from .neighbours import nearest
from .ood import auroc_by_directions, class_mahalanobis_scores, detection, whitened
from .spectrum import kernel_spectrum, predicted_gaps

CPCC_VARIANTS: dict[str, dict[str, Any]] = {
    "cpcc": {},
    "cpcc_leaves": {"leaf_only": True},
    "cpcc_l2": {"metric": "l2"},
    "cpcc_l2_leaves": {"metric": "l2", "leaf_only": True},
}
# Above this many nodes one CPCC is slow, and its control and its spread need fewer draws to settle.
_LARGE_TREE = 2000


def measure(
    train: Array,
    train_labels: Array,
    test: Array,
    test_labels: Array,
    tree: LabelTree,
    *,
    predictions: Array | None = None,
    ood: Mapping[str, Array] | None = None,
    ood_neighbours: int = 200,
) -> dict[str, Any]:
    """All measures; one that is undefined is NaN. docs/evaluation.md lists the keys.

    `predictions` are a classifier's classes for the test rows, and `ood` holds each OOD set's features.
    """
    train, test = as_features(train, "training features"), as_features(test, "test features")
    train_labels = as_labels(train_labels, len(train), tree.num_classes)
    test_labels = as_labels(test_labels, len(test), tree.num_classes)
    sets = {name: as_features(rows, f"the features of {name}") for name, rows in (ood or {}).items()}
    for name, rows in [("the test set", test), *sets.items()]:
        if rows.shape[1] != train.shape[1]:
            raise ValueError(f"{name} has {rows.shape[1]} dimensions, but the training set {train.shape[1]}")

    gaps = predicted_gaps(tree)
    votes, found = _against_training_rows(train, train_labels, test, sets, ood_neighbours, gaps)
    accuracy = {"knn": accuracies(votes, test_labels, tree)}
    if predictions is not None:
        accuracy["classifier"] = accuracies(predictions, test_labels, tree)
    source = "knn" if predictions is None else "classifier"
    delta = delta_rel(test)
    return {
        "fine_accuracy": accuracy[source]["fine"],
        "coarse_accuracy": accuracy[source]["coarse"],
        "accuracy_source": source,
        "accuracy": accuracy,
        **_correlations(test, test_labels, tree),
        "delta_rel": delta.mean,
        "delta_rel_std": delta.std,
        "delta_rel_noise": noise_delta_rel(test.shape[1], rows=min(len(test), ROWS)).mean,
        **found,
        "spectrum": {"predicted_gaps": gaps, "eigenvalues": kernel_spectrum(test).tolist()},
        "dimension": test.shape[1],
        "rows": {"train": len(train), "test": len(test), "ood": {name: len(x) for name, x in sets.items()}},
    }


def _correlations(test: np.ndarray, labels: np.ndarray, tree: LabelTree) -> dict[str, Any]:
    shuffles, resamples = (2, 10) if tree.num_nodes > _LARGE_TREE else (20, 100)
    return {
        **{name: cpcc(test, labels, tree, **options) for name, options in CPCC_VARIANTS.items()},
        "shuffled_tree": {
            name: shuffled_cpcc(test, labels, tree, shuffles=shuffles, **options)
            for name, options in CPCC_VARIANTS.items()
        },
        "interval_95": {
            name: list(cpcc_interval(test, labels, tree, resamples=resamples, **CPCC_VARIANTS[name]))
            for name in ("cpcc", "cpcc_leaves")
        },
    }


def _against_training_rows(
    train: np.ndarray,
    labels: np.ndarray,
    test: np.ndarray,
    sets: dict[str, np.ndarray],
    k: int,
    gaps: list[int],
) -> tuple[np.ndarray, dict[str, Any]]:
    """The test rows' kNN votes and all OOD results, together because they share the costliest search."""
    queries = np.concatenate([test, *sets.values()])
    starts = np.cumsum([len(rows) for rows in (test, *sets.values())])[:-1]
    k = min(k, len(train))
    results: dict[str, Any] = {name: {} for name in sets}
    curves = {}

    def detect(suffix: str, fitted: np.ndarray, scored: np.ndarray, kth_distance: np.ndarray) -> np.ndarray:
        coordinates = whitened(fitted, scored)
        for score, values in {
            "mahalanobis": np.square(coordinates).sum(axis=1),
            "class_mahalanobis": class_mahalanobis_scores(fitted, labels, scored),
            "knn": kth_distance,
        }.items():
            inside, *outsides = np.split(values, starts)
            for name, outside in zip(sets, outsides, strict=True):
                results[name][score + suffix] = detection(inside, outside)
        return coordinates

    fitted, scored = unit_rows(train), unit_rows(queries)
    distances, rows = nearest(fitted, scored, max(k, VOTERS) if sets else VOTERS)
    if sets:
        inside, *outsides = np.split(detect("", fitted, scored, distances[:, k - 1]), starts)
        counts = _direction_counts(inside.shape[1], gaps)
        for name, outside in zip(sets, outsides, strict=True):
            curves[name] = {"directions": counts, "auroc": auroc_by_directions(inside, outside, counts)}
        del fitted, scored, inside, outsides  # before the raw copies, which are as large
        fitted, scored = as_float64(train), as_float64(queries)
        detect("_raw", fitted, scored, nearest(fitted, scored, k)[0][:, -1])
    found = {"ood": results, "ood_neighbours": k, "ood_by_directions": curves}
    return labels[rows[: len(test), :VOTERS]], found


def _direction_counts(rank: int, gaps: list[int]) -> list[int]:
    steps = np.geomspace(1, max(rank, 1), 30).round().astype(int).tolist()
    return sorted(count for count in {*steps, *gaps} if count <= rank)
