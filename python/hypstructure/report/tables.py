"""The report's tables: which measures each one shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from .cells import HIGHER, LOWER, Cell, Column, Reader, at, rows
from .grouping import Comparison, Experiment

_SCORES = {"mahalanobis": "Mahalanobis (SSD+)", "class_mahalanobis": "Class-conditional", "knn": "kNN (KNN+)"}
_RATES = {"auroc": ("AUROC", HIGHER), "aupr": ("AUPR", HIGHER), "fpr95": ("FPR95", LOWER)}
_SOURCES = {"classifier": "Classifier", "knn": "Cosine 50-NN"}


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    blocks: list[tuple[str, list[tuple[Experiment, tuple[Cell, ...]]]]]  # a heading and its rows

    @property
    def groups(self) -> list[tuple[str, int]]:
        return [(name, len(list(run))) for name, run in groupby(column.group for column in self.columns)]


def headline(comparisons: Sequence[Comparison]) -> Table:
    """The paper's table, with a control under each measure that can flatter."""
    group = "Distortion of the hierarchy"
    columns = [
        Column(group, "Relative δ", at("delta_rel"), LOWER, control=("noise", at("delta_rel_noise"))),
        _cpcc(group, "CPCC, leaves", "cpcc_leaves"),
        _cpcc(group, "CPCC, all nodes", "cpcc"),
        _percent("Accuracy, %", "Fine", at("fine_accuracy")),
        _percent("Accuracy, %", "Coarse", at("coarse_accuracy")),
    ]
    if sets := _ood_sets(comparisons[0]):
        columns.append(_percent("OOD, %", "AUROC", _mean_over(sets, "mahalanobis", "auroc")))
    return Table(columns, [(one.name, rows(one.experiments, columns)) for one in comparisons])


def correlations(comparison: Comparison) -> Table:
    columns = [
        _cpcc("Poincaré", "Leaves", "cpcc_leaves", interval=True),
        _cpcc("Poincaré", "All nodes", "cpcc", interval=True),
        _cpcc("ℓ2", "Leaves", "cpcc_l2_leaves"),
        _cpcc("ℓ2", "All nodes", "cpcc_l2"),
    ]
    return _plain(comparison, columns)


def accuracy(comparison: Comparison) -> Table:
    columns = []
    for source, group in _sources(comparison).items():
        columns += [
            _percent(group, "Fine, %", at("accuracy", source, "fine")),
            _percent(group, "Coarse, %", at("accuracy", source, "coarse")),
            Column(group, "Mistake distance", at("accuracy", source, "mistake_distance"), LOWER, decimals=2),
        ]
    return _plain(comparison, columns)


def accuracy_by_depth(comparison: Comparison) -> Table:
    depths = range(1, comparison.tree.height + 1)
    by_source = {
        name: [_percent("Depth", str(depth), at("accuracy", source, "by_depth", depth)) for depth in depths]
        for source, name in _sources(comparison).items()
    }
    return _stacked(comparison, by_source)


def detection(comparison: Comparison, suffix: str) -> Table:
    """Every OOD score; `suffix` is "_raw" for the features as they are, and empty for unit length."""
    names = _ood_sets(comparison)
    blocks = {name: [name] for name in names} | ({"Mean of the sets": names} if len(names) > 1 else {})
    by_set = {
        block: [
            Column(group, name, _mean_over(sets, score + suffix, rate), better, scale=100, decimals=1)
            for score, group in _SCORES.items()
            for rate, (name, better) in _RATES.items()
        ]
        for block, sets in blocks.items()
    }
    return _stacked(comparison, by_set)


def diagnostics(comparison: Comparison) -> Table:
    columns = [
        Column("Setting", "Curvature", at("diagnostics", "c")),
        Column("Setting", "Batch size", at("diagnostics", "batch_size"), decimals=0),
        Column("In a batch", "Clipped rows, %", at("diagnostics", "clipped_share"), scale=100, decimals=1),
        Column("In a batch", "Single-row classes", at("diagnostics", "single_row_classes"), decimals=1),
    ]
    return _plain(comparison, columns)


def _plain(comparison: Comparison, columns: list[Column]) -> Table:
    return _stacked(comparison, {"": columns})


def _stacked(comparison: Comparison, blocks: dict[str, list[Column]]) -> Table:
    filled = [(name, rows(comparison.experiments, columns)) for name, columns in blocks.items()]
    return Table(next(iter(blocks.values())), filled)


def _percent(group: str, name: str, read: Reader) -> Column:
    return Column(group, name, read, HIGHER, scale=100, decimals=2)


def _cpcc(group: str, name: str, key: str, *, interval: bool = False) -> Column:
    ends = (at("interval_95", key, 0), at("interval_95", key, 1)) if interval else None
    return Column(group, name, at(key), HIGHER, control=("shuffled", at("shuffled_tree", key)), interval=ends)


def _mean_over(sets: list[str], score: str, rate: str) -> Reader:
    return lambda metrics: fmean(metrics["ood"][name][score][rate] for name in sets)


def _ood_sets(comparison: Comparison) -> list[str]:
    return list(comparison.experiments[0].first.metrics["ood"])


def _sources(comparison: Comparison) -> dict[str, str]:
    present = {source for one in comparison.experiments for source in one.first.metrics["accuracy"]}
    return {source: name for source, name in _SOURCES.items() if source in present}
