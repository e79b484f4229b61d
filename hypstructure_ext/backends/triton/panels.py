"""The host's side of `gaps.py`: the tables of a set of points, and the panels that pairs are taken in."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import launch as sizes
from . import records as at
from .gap_table import gap_table_kernel
from .launch import ceil_div, covering, launch
from .pulls import pulls_kernel

PANEL_BYTES = 1 << 26  # of each of two tables: every pair of 4,096 points in float32
LEAST_DOT = 16  # the shortest side that `tl.dot` takes


class Product(NamedTuple):
    """How the two matrix products are run."""

    dtype: torch.dtype
    tile: int
    depth: int  # a step along DIM in the first product
    columns: int  # of DIM in a program of the second
    warps: int
    strip: int  # rows of a tile in a program of weights

    @classmethod
    def of(cls, dtype: torch.dtype, dim: int, small: bool = False) -> "Product":
        tile = sizes.TILES.pairs[0 if small else 1 if dtype == torch.float64 else 2]
        depth, columns = covering(dim, sizes.TILES.depth, LEAST_DOT), covering(dim, max(tile, 32), LEAST_DOT)
        return cls(dtype, tile, depth, columns, max(2, min(8, tile // 8)), min(tile, sizes.TILES.strip))

    def padded(self, count: int) -> int:
        return ceil_div(count, self.tile) * self.tile


class Points(NamedTuple):
    rows: Tensor  # [N, D]
    facts: Tensor  # [N, FACTS]
    rounded: Tensor  # [N, D], centred
    transposed: Tensor  # [D, pitch]
    pitch: int  # N in whole tiles

    @classmethod
    def around(cls, rows: Tensor, facts: Tensor, product: Product) -> "Points":
        """With empty tables for the products."""
        (count, dim), pitch = rows.shape, product.padded(rows.shape[0])
        rounded = rows.new_empty(count, dim, dtype=product.dtype)
        return cls(rows, facts, rounded, rounded.new_empty(dim, pitch), pitch)


def fill_gaps(
    table: Tensor,
    start: int,
    x: Points,
    y: Points,
    product: Product,
    counters: Tensor | None = None,
    upper: bool = False,
    distances: Tensor | None = None,
    c: float = 1.0,
) -> None:
    """Fill the table's columns with the gaps from every x to the y from `start` on."""
    (count, dim), width = x.rows.shape, table.shape[1]
    launch(
        gap_table_kernel,
        (x.pitch // product.tile * ceil_div(width, product.tile),),
        *(*x[:3], y.rows, y.facts, y.transposed, y.pitch, table, width, start, count, y.rows.shape[0]),
        *(int(upper), counters, distances, c, dim, product.tile, product.depth),
        num_warps=product.warps,
    )


class Panel(NamedTuple):
    """The weights of every x with `width` of the y."""

    far: Tensor
    near: Tensor
    totals: Tensor
    width: int

    @classmethod
    def between(cls, x: Points, y: Points, product: Product) -> "Panel":
        tile = product.tile
        tiles = min(y.pitch // tile, PANEL_BYTES // (x.pitch * tile * product.dtype.itemsize), 65535) or 1
        far = x.rounded.new_empty(x.pitch, tiles * tile)
        totals = x.facts.new_empty(x.pitch, tiles, at.TOTALS.value)
        return cls(far, torch.empty_like(far), totals, tiles * tile)

    def grid(self, product: Product) -> tuple[int, int]:
        return self.far.shape[0] // product.strip, self.width // product.tile

    def add_pulls(
        self,
        start: int,
        x: Points,
        y: Points,
        product: Product,
        dx: Tensor,
        counters: Tensor | None = None,
        alongs: Tensor | None = None,
    ) -> None:
        count, dim = x.rows.shape
        launch(
            pulls_kernel,
            (x.pitch // product.tile, ceil_div(dim, product.columns)),
            *(*x[:3], *y[:3], *self, start, count, y.rows.shape[0], counters, dx, alongs),
            *(dim, product.tile, sizes.TILES.depth, product.columns),
            num_warps=product.warps,
        )
