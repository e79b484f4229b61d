"""All-pairs Poincaré distances and their gradient, on the tiles that the loss uses."""

import torch
from torch import Tensor

from . import records as at
from .ball_points import ball_points_kernel
from .distance_weights import distance_weights_kernel
from .launch import ceil_div, launch, row_tile
from .panels import Panel, Points, Product, fill_gaps


def _points(x: Tensor, y: Tensor, c: float, product: Product) -> tuple[Points, Points]:
    dim, y = x.shape[1], y.contiguous()
    rows, columns, _ = row_tile(dim)

    def points(side: Tensor) -> Points:
        count = side.shape[0]
        found = Points.around(side, side.new_empty(count, at.FACTS.value, dtype=torch.float64), product)
        arguments = *found, count, y, y.shape[0], c, dim, rows, columns
        launch(ball_points_kernel, (ceil_div(count, rows),), *arguments)
        return found

    return points(x.contiguous()), points(y)


def distances(x: Tensor, y: Tensor, c: float) -> tuple[Tensor, Tensor]:
    (x_count, dim), y_count = x.shape, y.shape[0]
    out, kept_gaps = x.new_empty(x_count, y_count), x.new_empty(x_count, y_count)
    product = Product.of(x.dtype, dim)
    fill_gaps(kept_gaps, 0, *_points(x, y, c, product), product, distances=out, c=c)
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
                panel.grid(product),
                *(ours.facts, theirs.facts, saved, upstream, upstream.stride(0), *panel, start, *counts),
                *(transposed, product.strip, product.tile),
            )
            panel.add_pulls(start, ours, theirs, product, total)
        return total.to(x.dtype)

    x_points, y_points = _points(x, y, c, product)
    return gradient(x_points, y_points, False), gradient(y_points, x_points, True)
