"""From runs on disk to `metrics.json` and `report.html`. The pictures are plain functions of arrays."""

from .charts import curves, dimension_sweep, directions, radii, spectrum
from .disks import Disk, class_disks, ood_disks
from .heatmaps import distance_maps
from .writer import write_report

__all__ = [
    "Disk",
    "class_disks",
    "curves",
    "dimension_sweep",
    "directions",
    "distance_maps",
    "ood_disks",
    "radii",
    "spectrum",
    "write_report",
]
