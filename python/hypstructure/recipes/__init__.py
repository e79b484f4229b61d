"""Recipes: JSON files of options. A section named after a task loss applies with that loss only."""

import json
from pathlib import Path
from typing import Any

from ..config import check_options

VERSION = 1
_FOLDER = Path(__file__).parent
_LOSSES = ("ce", "supcon")


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def load_recipe(recipe: str, given: dict[str, Any]) -> dict[str, Any]:
    """The recipe's options, adapted to those that the user gave."""
    path = _FOLDER / f"{recipe}.json" if recipe in recipe_names() else Path(recipe).expanduser()
    if not path.is_file():
        raise ValueError(f"the recipe {recipe!r} is neither a file nor one of {', '.join(recipe_names())}")
    try:
        options = _read(path, given.get("loss"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the recipe {path}: {error}") from error

    if "epochs" in options and "epochs" in given:  # a shortened run keeps the schedule's shape
        for name in options.keys() & {"warmup_epochs", "step_epochs"}:
            options[name] *= given["epochs"] / options["epochs"]
    if path.parent == _FOLDER:
        _adapt_weights(options, given)
    return options


def _read(path: Path, loss: str | None) -> dict[str, Any]:
    options = json.loads(path.read_bytes())
    if not isinstance(options, dict) or not all(isinstance(options.get(name, {}), dict) for name in _LOSSES):
        raise ValueError('expected a JSON object of options, such as {"epochs": 20}')
    if (version := options.pop("version", VERSION)) != VERSION:
        raise ValueError(f"it has version {version!r}, and this hypstructure reads version {VERSION}")
    sections = {name: options.pop(name, {}) for name in _LOSSES}
    for part in (options, *sections.values()):
        check_options(part)
    options |= sections[loss or options.get("loss", "ce")]
    return {name: value for name, value in options.items() if value is not None}


def _adapt_weights(options: dict[str, Any], given: dict[str, Any]) -> None:
    """The paper halves α and β below dimension 512. Its ℓ2 baseline has no β, and the preset has its own."""
    if given.get("dim", 512) < 512:
        options["alpha"] /= 2
        options["beta"] /= 2
    if given.get("method") in ("l2", "stable"):
        del options["beta"]
    if given.get("method") == "stable":
        del options["alpha"]
