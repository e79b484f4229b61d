"""The paper's measures as plain functions of arrays. docs/evaluation.md says how to read each."""

from .accuracy import accuracies, knn_votes, mistake_distance
from .arrays import unit_rows
from .batches import batch_diagnostics
from .correlation import cpcc, cpcc_interval, shuffled_cpcc
from .hyperbolicity import delta_rel, noise_delta_rel, relative_delta
from .layout import class_distances, hyperbolic_umap, recentre
from .ood import (
    auroc_by_directions,
    class_mahalanobis_scores,
    detection,
    knn_scores,
    mahalanobis_scores,
    whitened,
)
from .spectrum import balanced_spectrum, kernel_spectrum, predicted_gaps
from .summary import measure

__all__ = [
    "accuracies",
    "auroc_by_directions",
    "balanced_spectrum",
    "batch_diagnostics",
    "class_distances",
    "class_mahalanobis_scores",
    "cpcc",
    "cpcc_interval",
    "delta_rel",
    "detection",
    "hyperbolic_umap",
    "kernel_spectrum",
    "knn_scores",
    "knn_votes",
    "mahalanobis_scores",
    "measure",
    "mistake_distance",
    "noise_delta_rel",
    "predicted_gaps",
    "recentre",
    "relative_delta",
    "shuffled_cpcc",
    "unit_rows",
    "whitened",
]
