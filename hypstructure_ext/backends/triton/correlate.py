"""Class sums to the loss and its gradient, in seven or eight launches.

    chains ─▶ subtrees ─▶ prototypes ─▶ (gap_table ─▶ moments) ─▶ (weights ─▶ pulls) ─▶ descend

Tables are sized for the most points that the batch could have. The true count stays on the device, and
programs past it exit. Where one panel cannot hold every pair, each panel's gaps are computed again.
"""

import torch
from torch import Tensor

from ...tree.tables import TreeTables
from ..interface import ClassSums, Objective
from . import launch as sizes
from . import records as at
from .chains import chains_kernel
from .descend import descend_kernel
from .formulas import clip_length
from .launch import ceil_div, covering, curvature, launch, row_tile
from .moments import moments_kernel
from .panels import Panel, Points, Product, fill_gaps
from .prototypes import prototypes_kernel
from .subtrees import subtrees_kernel
from .weights import weights_kernel

SMALL_TREE = 512  # nodes; up to here float64 products are quick even at 1/64 of float32's rate


class _Batch:
    """The tables of one call, and the steps that fill them."""

    def __init__(
        self, pooled: ClassSums, tables: TreeTables, objective: Objective, dtype: torch.dtype
    ) -> None:
        self.pooled, self.tables, self.objective = pooled, tables, objective
        sums = pooled.sums
        self.slots, self.dim, self.nodes = sums.shape[0], sums.shape[1] - 1, tables.parents.shape[0]
        chains = self.slots + 1 if objective.leaf_only else 2 * self.slots + tables.zone_changes
        self.most_points = max(1, min(self.nodes, chains))
        self.small = self.nodes <= SMALL_TREE
        self.product = Product.of(torch.float64 if self.small else dtype, self.dim, self.small)
        self.points = Points.around(sums.new_empty(self.most_points, self.dim), self.product)
        self.panel = Panel.between(self.points, self.points, self.product)
        self.links = pooled.slots.new_empty(self.most_points, at.LINKS.value)
        self.slot_nodes = pooled.slots.new_empty(self.slots)
        self.node_points = pooled.slots.new_empty(self.nodes)
        self.counters = pooled.counts.new_empty(at.COUNTERS.value)
        self.fit = sums.new_empty(at.FIT.value)
        self.zones = tables.shortcuts.shape[0]
        self.tree = self.links, tables.forks, tables.shortcuts, self.nodes

    def place_prototypes(self) -> None:
        (sums, counts, slots), tree, objective, dim = self.pooled, self.tables, self.objective, self.dim
        members, facts = slots.new_empty(self.slots), self.points.facts
        block = covering(self.nodes + 1, sizes.TILES.nodes, 32)
        launch(
            chains_kernel,
            (1,),
            *(counts, slots, tree.parents, tree.ends, tree.node_classes, tree.depths, tree.zones),
            *(counts.new_empty(self.nodes + 1, 2), sums.new_empty(self.nodes)),
            *(members, self.slot_nodes, self.node_points, self.links, facts, self.counters),
            *(self.nodes, self.slots, int(objective.leaf_only), objective.min_count, block),
            num_warps=min(8, block // 32),
        )
        points, classes, columns = sizes.TILES.subtrees
        columns = covering(dim, columns)
        launch(
            subtrees_kernel,
            (ceil_div(self.most_points, points), ceil_div(dim, columns)),
            *(sums, members, self.links, facts, self.counters),
            *(self.points.rows, dim, points, classes, columns),
        )
        rows, columns, _ = row_tile(dim)
        launch(
            prototypes_kernel,
            (ceil_div(self.most_points, rows),),
            *(*self.points, self.counters, clip_length(objective.eps), objective.metric, dim, rows, columns),
        )

    def loss(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        objective, points, product, panel = self.objective, self.points, self.product, self.panel
        fused = self.small and panel.width == points.pitch  # a launch costs more than their pairs do
        tile = product.tile if fused else min(product.tile, sizes.TILES.moments)
        side = points.pitch // tile
        loss, terms = self.fit.new_empty((), dtype=dtype), self.fit.new_empty(2)
        moments = self.fit.new_empty(side * (side + 1) // 2, at.MOMENTS.value)
        for start in range(0, self.most_points, panel.width):
            if not fused:
                fill_gaps(panel.near, start, points, points, product, self.counters, upper=True)
            launch(
                moments_kernel,
                (side, panel.width // tile),
                *(*points, *self.tree, self.counters, self.fit, panel.near),
                *(panel.width, start, moments, loss, terms),
                *(objective.offset, objective.cpcc_weight, objective.center_weight, *curvature(objective.c)),
                *(fused, objective.metric, self.zones, self.dim, tile, product.depth),
                num_warps=product.warps if fused else 8,
            )
        return loss, terms

    def gradient(self) -> Tensor:
        points, product, panel, dim = self.points, self.product, self.panel, self.dim
        parts = ceil_div(dim, product.columns)
        dpoints, alongs = torch.empty_like(points.rows), self.fit.new_empty(self.most_points, parts)
        if self.nodes >= 3:  # the centre term alone comes with a tree of one class
            for start in range(0, self.most_points, panel.width):
                if panel.width < points.pitch:
                    fill_gaps(panel.near, start, points, points, product, self.counters)
                launch(
                    weights_kernel,
                    panel.grid(product),
                    *(points.facts, *self.tree, self.counters, self.fit, *panel),
                    *(start, self.zones, product.strip, product.tile),
                )
                panel.add_pulls(start, points, points, product, dpoints, self.counters, alongs)
        dsums = self.fit.new_empty(self.slots, 1 + dim)
        rows, columns, _ = row_tile(dim)
        launch(
            descend_kernel,
            (ceil_div(self.slots, rows), ceil_div(dim, columns)),
            *(points.rows, points.facts, dpoints, alongs, self.counters, self.fit),
            *(self.tables.parents, self.node_points, self.slot_nodes, dsums, self.slots),
            *(parts, covering(parts, 2 * parts), dim, rows, columns),
        )
        return dsums


def correlate(
    pooled: ClassSums, tables: TreeTables, objective: Objective, dtype: torch.dtype, gradient: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    batch = _Batch(pooled, tables, objective, dtype)
    batch.place_prototypes()
    return *batch.loss(dtype), batch.gradient() if gradient else None
