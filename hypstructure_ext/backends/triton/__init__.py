"""The "triton" back end: a kernel a file, with the formulas in `formulas.py`.

No kernel adds floats atomically or waits for another program, and no size is read back by the host.
"""

from .correlate import correlate
from .distances import distances, distances_backward
from .pool import pool
from .probe import obstacle
from .prototypes import prototypes, prototypes_backward
from .remap import remap, remap_backward
from .unpool import unpool

__all__ = [
    "correlate",
    "distances",
    "distances_backward",
    "obstacle",
    "pool",
    "prototypes",
    "prototypes_backward",
    "remap",
    "remap_backward",
    "unpool",
]
