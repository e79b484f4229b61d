"""All-pairs Poincaré distances and their gradient, on the tiles that the loss uses."""

import torch
import triton.language as tl
from torch import Tensor

from .ball_points import ball_points_kernel
from .distance_weights import distance_weights_kernel
from .formulas import poincare_distance, root_curvature
from .gaps import packed, pair_stretches, signed_gaps, tile_side
from .launch import ceil_div, kernel, launch, row_tile
from .panels import Panel, Points, Product


@kernel
def distances_kernel(
    x_rows,  # [N, DIM]
    x_facts,  # [N, FACTS]
    x_rounded,  # [N, DIM]
    y_rows,  # [M, DIM]
    y_facts,  # [M, FACTS]
    y_transposed,  # [DIM, pitch]
    pitch,
    out,  # [N, M]
    kept_gaps,  # out [N, M]
    x_count: tl.int32,
    y_count: tl.int32,
    c: tl.float64,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    x = tile_side(x_facts, tl.program_id(0) // (pitch // TILE) * TILE, x_count, TILE)
    y = tile_side(y_facts, tl.program_id(0) % (pitch // TILE) * TILE, y_count, TILE)
    live, cells = x[1][:, None] & y[1], x[0][:, None] * y_count + y[0]
    gaps = signed_gaps(x, x_rows, x_rounded, y, y_rows, y_facts, y_transposed, pitch, live, DIM, DEPTH)
    tl.store(kept_gaps + cells, packed(gaps, x, y), live)
    distances = poincare_distance(tl.abs(gaps), pair_stretches(x, y))[0]
    tl.store(out + cells, distances * (1 / root_curvature(c, None)), live)


def _points(x: Tensor, y: Tensor, c: float, product: Product) -> tuple[Points, Points]:
    dim = x.shape[1]
    rows, columns, _ = row_tile(dim)
    sides = Points.around(x.contiguous(), product), Points.around(y.contiguous(), product)
    for side in sides:
        count = side.rows.shape[0]
        arguments = *side, count, sides[1].rows, y.shape[0], c, dim, rows, columns
        launch(ball_points_kernel, (ceil_div(count, rows),), *arguments)
    return sides


def distances(x: Tensor, y: Tensor, c: float) -> tuple[Tensor, Tensor]:
    (x_count, dim), y_count = x.shape, y.shape[0]
    out, kept_gaps = x.new_empty(x_count, y_count), x.new_empty(x_count, y_count)
    product = Product.of(x.dtype, dim)
    ours, theirs = _points(x, y, c, product)
    launch(
        distances_kernel,
        (ours.pitch * theirs.pitch // product.tile**2,),
        *(*ours[:3], theirs.rows, theirs.facts, theirs.transposed, theirs.pitch, out, kept_gaps),
        *(x_count, y_count, c, dim, product.tile, product.depth),
        num_warps=product.warps,
    )
    return out, kept_gaps


def distances_backward(
    x: Tensor, y: Tensor, c: float, saved: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor]:
    if saved.numel() == 0:
        return x.new_zeros(x.shape), y.new_zeros(y.shape)
    product = Product.of(x.dtype, x.shape[1])

    def gradient(ours: Points, theirs: Points, transposed: bool) -> Tensor:
        panel, total = Panel.between(ours, theirs, product), torch.empty_like(ours.rows, dtype=torch.float64)
        counts = ours.rows.shape[0], theirs.rows.shape[0]
        for start in range(0, counts[1], panel.width):
            launch(
                distance_weights_kernel,
                panel.grid(),
                *(ours.facts, theirs.facts, saved, upstream, upstream.stride(0), *panel, start, *counts),
                *(transposed, product.tile),
                num_warps=product.warps,
            )
            panel.add_pulls(start, ours, theirs, product, total)
        return total.to(x.dtype)

    x_points, y_points = _points(x, y, c, product)
    return gradient(x_points, y_points, False), gradient(y_points, x_points, True)
