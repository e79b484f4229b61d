"""Which runs are seeds of one experiment, which experiments compare, and what to call each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hypstructure_ext import LabelTree

from ..config import RUNTIME, Config
from ..runs import Run
from .evaluation import Evaluation

METHOD_NAMES = {"flat": "Flat", "l2": "ℓ2-CPCC", "hyp": "HypStructure", "stable": "HypStructure (stable)"}
_NOT_SETTINGS = {"data", "tree", "tree_format", "tree_columns", "out", "seed"}
# Recipes and defaults derive other settings from these, so these are the ones to name a run by.
_LEADING = ("method", "dim", "loss", "model")


@dataclass(frozen=True)
class Experiment:
    """Runs that differ in their seed alone."""

    name: str  # the method, and the few settings that tell it from the others
    family: str  # the same without the dimension
    differences: str  # every further setting that it does not share with all the others
    seeds: list[Evaluation]

    @property
    def first(self) -> Evaluation:
        return self.seeds[0]


@dataclass(frozen=True)
class Comparison:
    """Experiments on one dataset and one tree."""

    name: str
    tree: LabelTree
    experiments: list[Experiment]


def settings(run: Run | Evaluation) -> dict[str, Any]:
    """What decides a run's result, apart from its data, its tree and its seed."""
    names = [option.name for option in fields(Config) if option.metadata["group"] != RUNTIME]
    chosen = {name: getattr(run.config, name) for name in (*_LEADING, *names) if name not in _NOT_SETTINGS}
    return chosen | {
        "stopped after epoch": len(run.history) if len(run.history) < run.config.epochs else None
    }


def experiment_key(run: Run | Evaluation) -> tuple[Any, ...]:
    return run.config.data, run.tree, *settings(run).values()


def describe(values: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    return [f"{name} {values[name]}" for name in names if values[name] is not None]


def compare(evaluations: Sequence[Evaluation]) -> list[Comparison]:
    """Group the runs. A copy of a run is no further seed, so it counts once."""
    found: dict[tuple[str, LabelTree], dict[Any, dict[int, Evaluation]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for one in evaluations:
        found[one.config.data, one.tree][experiment_key(one)].setdefault(one.config.seed, one)
    stems = [Path(data).stem for data, _ in found]
    comparisons = []
    for stem, ((data, tree), by_key) in zip(stems, found.items(), strict=True):
        experiments = _named([list(by_seed.values()) for by_seed in by_key.values()])
        name = stem if stems.count(stem) == 1 else f"{data}, tree {experiments[0].first.config.tree}"
        comparisons.append(Comparison(name, tree, experiments))
    return comparisons


def _named(groups: list[list[Evaluation]]) -> list[Experiment]:
    groups = sorted(
        groups, key=lambda runs: (runs[0].config.dim, list(METHOD_NAMES).index(runs[0].config.method))
    )
    table = [settings(runs[0]) for runs in groups]

    def kinds(names: list[str]) -> int:
        return len({tuple(row[name] for name in names) for row in table})

    telling = ["method"]
    for name in table[0]:
        if kinds([*telling, name]) > kinds(telling):
            telling.append(name)
    others = [name for name in table[0] if name not in telling and kinds([name]) > 1]

    def title(row: dict[str, Any], names: list[str]) -> str:
        return ", ".join([METHOD_NAMES[row["method"]], *describe(row, names)])

    undimensioned = [name for name in telling[1:] if name != "dim"]
    return [
        Experiment(title(row, telling[1:]), title(row, undimensioned), ", ".join(describe(row, others)), runs)
        for row, runs in zip(table, groups, strict=True)
    ]
