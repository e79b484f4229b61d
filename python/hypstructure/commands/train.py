"""Train a model with the HypStructure loss (Algorithm 1 of the paper).

  hypstructure train --data cifar100 --tree cifar100 --out runs/a
  hypstructure train --data photos/ --tree taxonomy.csv --model resnet18.a1_in1k --out runs/b
  hypstructure train --recipe cifar100 --method flat --dim 64 --out runs/c
  torchrun --nproc-per-node 4 -m hypstructure train --recipe cifar100 --out runs/d

Options without a stated default are chosen to suit the data; OUT/config.json records them.
The same command resumes a run that was stopped. `hypstructure evaluate OUT` measures the result.
"""

import argparse
from dataclasses import MISSING, fields
from typing import Any

from ..config import RUN, Config, flag, value_type
from ..recipes import recipe_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--data DATA --tree TREE | --recipe RECIPE) --out OUT [options]"
    titles = dict.fromkeys(option.metadata["group"] for option in fields(Config))
    groups = {title: parser.add_argument_group(title) for title in titles}
    for option in fields(Config):
        kind, choices = value_type(option)
        text = option.metadata["help"]
        if option.default not in (MISSING, None) and option.default is not False:
            text += f" (default: {option.default})"
        parsing: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind, "choices": choices}
        )
        groups[option.metadata["group"]].add_argument(flag(option.name), help=text, **parsing)
    groups[RUN].add_argument(
        "--recipe", help=f"the paper's settings ({', '.join(recipe_names())}), or a JSON file of options"
    )


def run(args: argparse.Namespace) -> None:
    from ..training import configure, train

    options = {option.name: getattr(args, option.name) for option in fields(Config)}
    train(configure(recipe=args.recipe, **options))
