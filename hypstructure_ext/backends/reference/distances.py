"""All-pairs distances and their gradient, with no [N, M, D] temporary."""

import math

import torch
from torch import Tensor

from ..interface import COINCIDENT

BLOCK = 1 << 20  # elements of differences held at once
NEAR = 1e-2  # a matrix product loses too many digits on points closer than this, relative to their norms


def gaps_between(x: Tensor, y: Tensor, order: int = 2) -> Tensor:
    """Euclidean (or Manhattan) distances; exactly 0 for points that differ by rounding alone."""
    gaps = torch.cdist(x, y, p=order)
    size = torch.maximum(x.norm(p=order, dim=1)[:, None], y.norm(p=order, dim=1))
    for near in (gaps < NEAR * size).nonzero().split(max(1, BLOCK // x.shape[1])):
        i, j = near.T
        gaps[i, j] = (x[i] - y[j]).norm(p=order, dim=1)
    return gaps.masked_fill_(gaps <= COINCIDENT * size, 0.0)


def gaps_backward(x: Tensor, y: Tensor, gaps: Tensor, upstream: Tensor, order: int = 2) -> Tensor:
    """dx. Points that coincide do not pull on each other."""
    weights = (upstream / gaps ** (order - 1)).masked_fill(gaps == 0, 0.0)
    if order == 2:
        return weights.sum(1, keepdim=True) * x - weights @ y
    rows = max(1, BLOCK // y.numel())
    blocks = zip(x.split(rows), weights.split(rows), strict=True)
    return torch.cat([(w[:, None] @ (part[:, None] - y).sign_())[:, 0] for part, w in blocks])


def poincare(gaps: Tensor, room_x: Tensor, room_y: Tensor) -> tuple[Tensor, Tensor]:
    """The distance 2·asinh(gap / √(q_x q_y)), where q = 1 − ‖x‖², and its derivative by the gap."""
    rooms = room_x * room_y.T
    return 2 * torch.asinh(gaps * rooms.rsqrt()), 2 * (rooms + gaps**2).rsqrt()


def room_backward(x: Tensor, room: Tensor, gaps: Tensor, dgaps: Tensor) -> Tensor:
    """The part of dx that comes through q: a relative fall in q acts as half that rise in the gap."""
    return (dgaps * gaps).sum(1, keepdim=True) / room * x


def _in_unit_ball(x: Tensor, c: float) -> tuple[Tensor, Tensor]:
    x = c**0.5 * x.double()
    room = 1 - x.square().sum(1, keepdim=True)
    return x, room.where(room > 0, math.nan)


def distances(x: Tensor, y: Tensor, c: float) -> tuple[Tensor, Tensor]:
    dtype = x.dtype
    (x, room_x), (y, room_y) = _in_unit_ball(x, c), _in_unit_ball(y, c)
    gaps = gaps_between(x, y)
    return (poincare(gaps, room_x, room_y)[0] / c**0.5).to(dtype), gaps.to(dtype)


def distances_backward(
    x: Tensor, y: Tensor, c: float, saved: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor]:
    dtype, gaps = x.dtype, saved.double()
    (x, room_x), (y, room_y) = _in_unit_ball(x, c), _in_unit_ball(y, c)
    dgaps = upstream * poincare(gaps, room_x, room_y)[1]
    dx = gaps_backward(x, y, gaps, dgaps) + room_backward(x, room_x, gaps, dgaps)
    dy = gaps_backward(y, x, gaps.T, dgaps.T) + room_backward(y, room_y, gaps.T, dgaps.T)
    return dx.to(dtype).contiguous(), dy.to(dtype).contiguous()
