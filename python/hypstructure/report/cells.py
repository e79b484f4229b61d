"""Table cells: a measure's mean and deviation over seeds, in bold only where the seeds support it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ttest_ind_from_stats

from .grouping import Experiment

Reader = Callable[[dict[str, Any]], float]
HIGHER, LOWER = 1, -1


@dataclass(frozen=True)
class Column:
    group: str
    name: str
    read: Reader
    better: int = 0  # HIGHER, LOWER, or 0 for a figure that is no contest
    scale: float = 1
    decimals: int = 3
    notes: tuple[tuple[str, tuple[Reader, ...]], ...] = ()  # lines under the value: a format and its figures

    @property
    def heading(self) -> str:
        return self.name + {HIGHER: " ↑", LOWER: " ↓", 0: ""}[self.better]

    def text(self, value: float) -> str:
        if np.isnan(value):
            return "–"
        return f"{round(value * self.scale, self.decimals) + 0.0:.{self.decimals}f}".replace("-", "−")


class Cell(NamedTuple):
    value: str
    deviation: str | None
    notes: list[str]
    best: bool


def at(*keys: str | int) -> Reader:
    """Reads the figure under these keys of a run's metrics; NaN for a run that has none."""

    def read(metrics: dict[str, Any]) -> float:
        value: Any = metrics
        for key in keys:
            if isinstance(value, dict) and key not in value:
                return float("nan")
            value = value[key]
        return value

    return read


def over_seeds(experiment: Experiment, read: Reader) -> np.ndarray:
    return np.array([read(one.metrics) for one in experiment.seeds], dtype=float)


def rows(
    experiments: Sequence[Experiment], columns: Sequence[Column]
) -> list[tuple[Experiment, tuple[Cell, ...]]]:
    cells = zip(*(_cells(experiments, column) for column in columns), strict=True)
    return list(zip(experiments, cells, strict=True))


def clear_winner(samples: Sequence[np.ndarray]) -> int | None:
    """The sample whose mean is above every other's by Welch's t-test at 5%, if there is one."""
    if len(samples) < 2 or any(len(sample) < 2 or np.isnan(sample).any() for sample in samples):
        return None
    summaries = [(sample.mean(), sample.std(ddof=1), len(sample)) for sample in samples]
    best = max(range(len(samples)), key=lambda index: summaries[index][0])
    others = summaries[:best] + summaries[best + 1 :]
    with np.errstate(divide="ignore", invalid="ignore"):  # seeds may agree exactly
        p_values = [
            ttest_ind_from_stats(*summaries[best], *other, equal_var=False).pvalue for other in others
        ]
    return best if np.max(p_values) < 0.05 else None


def _cells(experiments: Sequence[Experiment], column: Column) -> list[Cell]:
    samples = [over_seeds(experiment, column.read) for experiment in experiments]
    winner = clear_winner([column.better * sample for sample in samples]) if column.better else None
    cells = []
    for index, (experiment, sample) in enumerate(zip(experiments, samples, strict=True)):
        mean = sample.mean()
        deviation = column.text(sample.std(ddof=1)) if len(sample) > 1 and not np.isnan(mean) else None
        notes = [
            line.format(*(column.text(over_seeds(experiment, read).mean()) for read in readers))
            for line, readers in column.notes
        ]
        cells.append(Cell(column.text(mean), deviation, notes, index == winner))
    return cells
