"""The stable preset against the paper's defaults, and against itself with one part taken away.

Choose options with --validation, which reads no test image and only every fourth texture.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from trials import HEAD, print_table, scores_of, study_parser, summary, trained

from hypstructure.commands.demo import RECIPE, write_digits

LOSSES: dict[str, dict[str, Any]] = {
    "paper": {"method": "hyp"},
    "stable": {"method": "stable"},
    "flat": {"method": "flat"},
    "stable-no-running-sums": {"method": "stable", "sum_momentum": 0.0},
    "stable-all-nodes": {"method": "stable", "leaf_only": False},
    "stable-beta-0.01": {"method": "stable", "beta": 0.01},
    "stable-half-weights": {"method": "stable", "alpha": 0.5, "beta": 0.3},
}
SETTINGS: dict[str, dict[str, Any]] = {
    "cifar100": HEAD,
    "batch128": HEAD | {"batch_size": 128},
    "supcon": HEAD | {"loss": "supcon"},
    "cifar10": HEAD | {"tree": "cifar10"},
    "digits": RECIPE,
}


def validation_split(source: Path, out: Path) -> Path:
    """The last fifth of each class's training rows, in place of the test set."""
    pool = np.load(source.with_name("cifar100_full.npz") if source.stem == "cifar100" else source)
    x, y = pool["train_x"], pool["train_y"]
    held = np.zeros(len(y), bool)
    for label in np.unique(y):
        held[np.array_split(np.flatnonzero(y == label), 5)[-1]] = True
    # CIFAR-100 trains on the first 200 of a class's 500 images, so it loses none to the last 100.
    train = np.load(source) if source.stem == "cifar100" else {"train_x": x[~held], "train_y": y[~held]}
    arrays = {"train_x": train["train_x"], "train_y": train["train_y"], "test_x": x[held], "test_y": y[held]}
    np.savez(out / source.name, classes=pool["classes"], **arrays)
    return out / source.name


def ood_sets(features: Path, out: Path, validation: bool) -> dict[str, Path]:
    textures = np.load(features / "textures.npz")["x"]
    for_choosing = np.arange(len(textures)) % 4 == 0
    np.savez(out / "some-textures.npz", x=textures[for_choosing == validation])
    sets = {"textures": out / "some-textures.npz"}
    if not validation:
        sets = {"textures": features / "textures.npz", "unseen textures": sets["textures"]}
    return sets | {"scenes": features / "scenes.npz"}


def compare(
    setting: str, losses: list[str], features: Path, out: Path, seeds: int, validation: bool
) -> Iterator[dict[str, str]]:
    options = dict(SETTINGS[setting])
    if setting == "digits":
        data, options["tree"], unseen = write_digits(out / "digits-data")
        ood = {"unseen digits": unseen}
    else:
        data, ood = features / f"{options['tree']}.npz", ood_sets(features, out, validation)
    options["data"] = validation_split(data, out) if validation else data
    for loss in losses:
        runs = (trained(out / setting / loss, seed, **options, **LOSSES[loss]) for seed in range(seeds))
        yield {setting: loss} | summary([scores_of(run, ood) for run in runs])


def main() -> None:
    parser = study_parser(__doc__, seeds=5)
    parser.add_argument("--validation", action="store_true", help="score on rows cut from the training set")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=["paper", "stable"])
    args = parser.parse_args()
    out = args.out / ("validation" if args.validation else "test")
    out.mkdir(parents=True, exist_ok=True)
    for setting in args.settings:
        print_table(compare(setting, args.losses, args.features, out, args.seeds, args.validation))


if __name__ == "__main__":
    main()
