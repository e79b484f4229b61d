"""The "torch" back end: every kernel's job in plain float64 PyTorch, written to be read."""

from .correlate import correlate
from .distances import distances, distances_backward
from .pool import pool, unpool
from .prototypes import prototypes, prototypes_backward
from .radial import remap, remap_backward

__all__ = [
    "correlate",
    "distances",
    "distances_backward",
    "pool",
    "prototypes",
    "prototypes_backward",
    "remap",
    "remap_backward",
    "unpool",
]
