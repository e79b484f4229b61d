"""The ways in which a tree groups its classes."""

import numpy as np

from hypstructure_ext import LabelTree


def coarse_nodes(tree: LabelTree) -> np.ndarray:
    """Each class's coarse class: its parent, or itself where the parent is the root, which says nothing."""
    nodes = tree.class_nodes
    return np.where(tree.levels[nodes] > 1, tree.parents[nodes], nodes)


def nodes_by_depth(tree: LabelTree) -> dict[int, np.ndarray]:
    """Each class's ancestor at every depth from 1 down to the deepest class."""
    return {depth: tree.ancestors(depth).numpy() for depth in range(1, tree.height + 1)}
