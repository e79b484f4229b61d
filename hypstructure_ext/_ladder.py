"""Sums up a tree and gradients down it, a level at a time, for ops that return every node."""

import numpy as np
import torch
from torch import Tensor

from .tree import LabelTree


class Ladder:
    """Over all nodes if `dense`, with no host sync; else over those that have rows, by the classes' `counts`."""

    def __init__(self, tree: LabelTree, counts: Tensor, dense: bool) -> None:
        tables, device = tree.tables(counts.device), counts.device
        own = counts.new_zeros(tree.num_nodes + 1).index_add_(0, tables.class_nodes + 1, counts)
        before = own.cumsum(0)
        self.counts = before[tables.ends] - before[:-1]  # a subtree is a range
        kept = np.arange(tree.num_nodes) if dense else self.counts.nonzero()[:, 0].numpy()

        def upload(array: np.ndarray) -> Tensor:
            return torch.tensor(array).to(device, non_blocking=True)

        self.nodes = upload(kept)
        self._classes = upload(
            kept.searchsorted(tree.class_nodes if dense else tree.class_nodes[counts.numpy() > 0])
        )
        levels = tree.levels[kept]
        order, sizes = levels.argsort(kind="stable"), np.bincount(levels).tolist()
        parents = kept.searchsorted(tree.parents[kept[order]])
        self._rungs = list(zip(upload(order).split(sizes), upload(parents).split(sizes), strict=True))[1:]

    def up(self, class_sums: Tensor) -> Tensor:
        sums = class_sums.new_zeros(len(self.nodes), class_sums.shape[1])
        sums.index_copy_(0, self._classes, class_sums[: len(self._classes)])
        for children, parents in reversed(self._rungs):
            sums.index_add_(0, parents, sums.index_select(0, children))
        return sums

    def down(self, upstream: Tensor, slots: int) -> Tensor:
        totals = upstream.clone(memory_format=torch.contiguous_format)
        for children, parents in self._rungs:
            totals.index_add_(0, children, totals.index_select(0, parents))
        found = totals.index_select(0, self._classes)
        return found if len(found) == slots else torch.nn.functional.pad(found, (0, 0, 0, slots - len(found)))
