"""Exact nearest neighbours, which both kNN accuracy and the kNN score for OOD detection start from."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .arrays import Array, as_float64


def nearest(train: Array, queries: Array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Euclidean distances and row numbers `[queries, k]` of the nearest training rows, nearest first.

    With fewer than `k` training rows, all of them are returned.
    """
    train = as_float64(train, "training features")
    search = NearestNeighbors(n_neighbors=min(k, len(train)), algorithm="brute").fit(train)
    return search.kneighbors(as_float64(queries))
