"""What the studies share: their data, a training run with its measures, and tables of means over seeds."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hypstructure import measures
from hypstructure.runs import Run
from hypstructure.training import configure, train
from hypstructure_ext import LabelTree

OOD_NEIGHBOURS = 50
HEAD = {"tree": "cifar100", "model": "mlp", "epochs": 15, "batch_size": 512, "lr": 0.1, "weight_decay": 5e-4}
Scores = dict[str, float]


def study_parser(description: str | None, seeds: int | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", type=Path, help="the folder that extract_features.py wrote")
    parser.add_argument("out", type=Path, help="the folder for the runs; finished ones are not repeated")
    if seeds:
        parser.add_argument("--seeds", type=int, default=seeds, help="default: %(default)s")
    return parser


def trained(out: Path, seed: int, **options: Any) -> Run:
    return train(configure(**options | {"out": out / f"seed{seed}", "seed": seed, "quiet": True}))


def scores_of(run: Run, ood: Mapping[str, Path], true_tree: LabelTree | None = None) -> Scores:
    """Accuracies and AUROCs in percent, and CPCC, on the run's test rows. They are kept beside the run."""
    kept = run.path / "scores.json"
    if kept.exists():
        return json.loads(kept.read_text(encoding="utf-8"))
    tree = true_tree or run.tree
    (known, known_labels, _), (z, y, predicted) = run.embed("train"), run.embed("test")
    predictions = measures.knn_votes(known, known_labels, z) if predicted is None else predicted
    accuracy = measures.accuracies(predictions, y, tree)
    scores = {
        "fine": 100 * accuracy["fine"],
        "coarse": 100 * accuracy["coarse"],
        "CPCC leaves": measures.cpcc(z, y, tree, leaf_only=True),
        "CPCC all": measures.cpcc(z, y, tree),
    }
    if ood:
        sets = [measures.unit_rows(rows) for rows in (z, *map(run.embed_ood, ood.values()))]
        fitted, queries = measures.unit_rows(known), np.concatenate(sets)
        for score, values in {
            "Mahalanobis": measures.mahalanobis_scores(fitted, queries),
            "kNN": measures.knn_scores(fitted, queries, OOD_NEIGHBOURS),
        }.items():
            inside, *outsides = np.split(values, np.cumsum([len(rows) for rows in sets[:-1]]))
            for name, outside in zip(ood, outsides, strict=True):
                scores[f"{name} {score}"] = 100 * measures.detection(inside, outside)["auroc"]
    kept.write_text(json.dumps(scores), encoding="utf-8")
    return scores


def summary(seeds: Sequence[Scores]) -> dict[str, str]:
    """Each score's mean ± standard deviation over the seeds."""
    cells = {}
    for name in seeds[0]:
        values, digits = [scores[name] for scores in seeds], 3 if "CPCC" in name else 1
        spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
        cells[name] = f"{np.mean(values):.{digits}f}{spread}"
    return cells


def print_table(rows: Iterable[Mapping[str, Any]]) -> None:
    """A Markdown table, each row as soon as it is ready."""
    for index, row in enumerate(rows):
        if index == 0:
            print("\n| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
