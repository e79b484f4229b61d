"""Accuracy at each level of the tree, and how far apart in it the mistakes lie."""

from typing import Any

import numpy as np
from scipy.stats import mode

from hypstructure_ext import LabelTree

from .arrays import Array, as_labels, unit_rows
from .levels import coarse_nodes, nodes_by_depth
from .neighbours import nearest

VOTERS = 50
_PAIRS_AT_ONCE = 128


def knn_votes(train: Array, train_labels: Array, test: Array, k: int = VOTERS) -> np.ndarray:
    """The labels `[test rows, k]` of each test row's nearest training rows by cosine."""
    _, rows = nearest(unit_rows(train), unit_rows(test), k)
    return as_labels(train_labels, len(train))[rows]


def accuracies(predictions: Array, labels: Array, tree: LabelTree) -> dict[str, Any]:
    """`fine`, `coarse`, `by_depth` and `mistake_distance` of predicted classes `[N]`, or of votes `[N, k]`.

    Votes are counted again at every level, as in the paper; a tie goes to the lowest index.
    """
    truth = as_labels(labels, len(labels), tree.num_classes)
    votes = as_labels(predictions, len(truth), tree.num_classes).reshape(len(truth), -1)

    def accuracy(group_of_class: np.ndarray) -> float:
        return float(np.mean(_majority(group_of_class[votes]) == group_of_class[truth]))

    return {
        "fine": accuracy(np.arange(tree.num_classes)),
        "coarse": accuracy(coarse_nodes(tree)),
        "by_depth": {depth: accuracy(nodes) for depth, nodes in nodes_by_depth(tree).items()},
        "mistake_distance": mistake_distance(_majority(votes), truth, tree),
    }


def mistake_distance(predictions: Array, labels: Array, tree: LabelTree) -> float:
    """The mean tree distance from the predicted class to the true one, over mistakes; NaN without any."""
    truth = as_labels(labels, len(labels), tree.num_classes)
    pairs = np.stack([truth, as_labels(predictions, len(truth), tree.num_classes)], axis=1)
    mistakes, repeats = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)
    if len(mistakes) == 0:
        return float("nan")
    distances = []
    for start in range(0, len(mistakes), _PAIRS_AT_ONCE):  # a table of all classes may not fit
        nodes, ends = np.unique(tree.class_nodes[mistakes[start:][:_PAIRS_AT_ONCE]], return_inverse=True)
        distances.append(tree.node_distances(nodes).numpy()[tuple(ends.reshape(-1, 2).T)])
    return float(np.average(np.concatenate(distances), weights=repeats))


def _majority(votes: np.ndarray) -> np.ndarray:
    return mode(votes, axis=1).mode
