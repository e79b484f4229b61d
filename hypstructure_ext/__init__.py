"""The HypStructure loss, and the hyperbolic geometry under it, on hand-written kernels."""

from .accumulator import CPCCAccumulator
from .backends import backend_report
from .diagnostics import Diagnostics, diagnose
from .geometry import convert, einstein_midpoint, expmap0, logmap0, poincare_distances
from .loss import hyp_center, hyp_cpcc
from .max_min import max_min_product
from .module import HypStructureLoss
from .prototypes import Prototypes, prototypes
from .tree import LabelTree

__all__ = [
    "CPCCAccumulator",
    "Diagnostics",
    "HypStructureLoss",
    "LabelTree",
    "Prototypes",
    "backend_report",
    "convert",
    "diagnose",
    "einstein_midpoint",
    "expmap0",
    "hyp_center",
    "hyp_cpcc",
    "logmap0",
    "max_min_product",
    "poincare_distances",
    "prototypes",
]
