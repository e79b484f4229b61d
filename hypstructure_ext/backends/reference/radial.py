"""Maps that only change a row's length. Every model of the geometry is one such map from the others."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..interface import Remap


class Radial(NamedTuple):
    length: Tensor  # of the image
    slope: Tensor  # its derivative by the length of the original


def polar(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's length [N, 1] and direction, in float64, with no overflow. A zero row has no direction."""
    x = x.double()
    peak = x.abs().amax(1, keepdim=True)
    x = x / peak.where(peak != 0, 1.0)
    norm = x.norm(dim=1, keepdim=True)
    return peak * norm, x / norm.where(norm != 0, 1.0)


def to_hyperboloid(model: str, length: Tensor, eps: float) -> Radial:
    if model == "tangent":
        clip = math.log(2 / eps - 1) / 2  # atanh(1 − eps)
        angle = 2 * length.clamp(max=clip)
        return Radial(angle.sinh(), 2 * angle.cosh() * (length < clip))
    room = ((1 - length) * (1 + length)).where(length < 1, math.nan)
    if model == "poincare":
        return Radial(2 * length / room, 2 * (2 - room) / room**2)
    if model == "klein":
        return Radial(length * room**-0.5, room**-1.5)
    return Radial(length, torch.ones_like(length))


def time_of(space: Tensor) -> Tensor:
    return torch.hypot(space, torch.ones_like(space))


def from_hyperboloid(model: str, space: Tensor) -> Radial:
    time = time_of(space)
    if model == "tangent":
        return Radial(space.asinh() / 2, 0.5 / time)
    if model == "poincare":
        return Radial(space / (1 + time), 1 / (time * (1 + time)))
    if model == "klein":
        return Radial(space / time, time**-3)
    return Radial(space, torch.ones_like(space))


def between(source: str, target: str, length: Tensor, eps: float) -> Radial:
    up = to_hyperboloid(source, length, eps)
    down = from_hyperboloid(target, up.length)
    return Radial(down.length, down.slope * up.slope)


def pull_back(upstream: Tensor, length: Tensor, direction: Tensor, image: Radial) -> Tensor:
    """The gradient of a radial map: `slope` along the row, and the ratio of lengths across it."""
    gain = (image.length / length).where(length != 0, image.slope)
    along = (upstream * direction).sum(1, keepdim=True) * direction
    return gain * (upstream - along) + image.slope * along


def remap(x: Tensor, change: Remap) -> Tensor:
    length, direction = polar(x)
    image = between(change.source, change.target, change.c**0.5 * length, change.eps)
    return (image.length / change.c**0.5 * direction).to(x.dtype).contiguous()


def remap_backward(x: Tensor, change: Remap, upstream: Tensor) -> Tensor:
    length, direction = polar(x)
    length = change.c**0.5 * length
    image = between(change.source, change.target, length, change.eps)
    return pull_back(upstream.double(), length, direction, image).to(x.dtype).contiguous()
