"""Scores that grow as a row leaves the training distribution, and how well a score detects such rows."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.covariance import empirical_covariance
from sklearn.metrics import average_precision_score, pairwise_distances_argmin_min, roc_auc_score

from .arrays import Array, as_float64, as_labels, as_numpy
from .neighbours import nearest

# A direction with less than this share of the largest variance holds only float32's rounding.
_NEGLIGIBLE_VARIANCE = 1e-10
_ROWS_AT_ONCE = 4096  # spares a centred copy of the training set


def whitened(train: Array, queries: Array) -> np.ndarray:
    """`queries` in standard deviations along the principal directions of `train`, the leading one first.

    Directions in which `train` does not vary are left out, as by a pseudo-inverse.
    """
    train = as_float64(train, "training features")
    mean = train.mean(axis=0, keepdims=True)
    return (as_float64(queries) - mean) @ _whitening(train, mean, np.zeros(len(train), int))


def mahalanobis_scores(train: Array, queries: Array) -> np.ndarray:
    """The paper's score (SSD+): squared Mahalanobis distance from one Gaussian fitted to all of `train`."""
    return np.square(whitened(train, queries)).sum(axis=1)


def class_mahalanobis_scores(train: Array, train_labels: Array, queries: Array) -> np.ndarray:
    """Squared Mahalanobis distance from the nearest class mean, with one covariance for all classes."""
    train = as_float64(train, "training features")
    rows = np.arange(len(train))
    _, classes, counts = np.unique(
        as_labels(train_labels, len(train)), return_inverse=True, return_counts=True
    )
    means = csr_array((1 / counts[classes], (classes, rows))) @ train
    whitening = _whitening(train, means, classes)
    if whitening.size == 0:
        return np.zeros(len(queries))
    centre = means.mean(axis=0)
    _, distances = pairwise_distances_argmin_min(
        (as_float64(queries) - centre) @ whitening, (means - centre) @ whitening
    )
    return np.square(distances)


def knn_scores(train: Array, queries: Array, k: int = 200) -> np.ndarray:
    """KNN+: the distance to the `k`-th nearest training row."""
    return nearest(train, queries, k)[0][:, -1].copy()


def detection(inside: Array, outside: Array) -> dict[str, float]:
    """`auroc`, `aupr` and `fpr95` from the scores of in-distribution and of OOD rows; higher is more OOD.

    In-distribution is the positive class. `fpr95` is the share of OOD rows that pass the lowest threshold
    which keeps 95% of in-distribution rows.
    """
    inside, outside = as_numpy(inside), as_numpy(outside)
    is_inside, scores = _ranking(inside, outside)
    return {
        "auroc": float(roc_auc_score(is_inside, scores)),
        "aupr": float(average_precision_score(is_inside, scores)),
        "fpr95": float(np.mean(outside <= np.quantile(inside, 0.95, method="inverted_cdf"))),
    }


def auroc_by_directions(inside: np.ndarray, outside: np.ndarray, counts: list[int]) -> list[float]:
    """AUROC of the Mahalanobis score in only the leading `counts[i]` directions of two `whitened` sets."""
    scores = (np.square(rows).cumsum(axis=1)[:, np.array(counts, int) - 1].T for rows in (inside, outside))
    return [float(roc_auc_score(*_ranking(*pair))) for pair in zip(*scores, strict=True)]


def _ranking(inside: np.ndarray, outside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(inside) == 0 or len(outside) == 0:
        raise ValueError(
            f"need scores of both kinds, but got {len(inside)} inside and {len(outside)} outside"
        )
    return np.repeat([True, False], [len(inside), len(outside)]), -np.concatenate([inside, outside])


def _whitening(train: np.ndarray, means: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The map `[D, rank]` after which the rows have unit covariance about the means of their classes."""
    blocks = np.array_split(np.arange(len(train)), 1 + len(train) // _ROWS_AT_ONCE)
    scatter = sum(
        len(rows) * empirical_covariance(train[rows] - means[classes[rows]], assume_centered=True)
        for rows in blocks
    )
    variances, directions = np.linalg.eigh(scatter / len(train))
    kept = variances > _NEGLIGIBLE_VARIANCE * variances[-1]
    return (directions[:, kept] / np.sqrt(variances[kept]))[:, ::-1]
