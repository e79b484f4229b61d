"""Every setting of a run. The command line, recipes and checkpoints all take their options from here."""

import math
import types
from dataclasses import MISSING, Field, asdict, dataclass, field, fields
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin

MLPS = ("mlp", "plain-mlp")

# The groups of `--help`. Those in RUNTIME may change when a run is resumed.
RUN, MODEL, DATA, OPTIMISER = "run", "model", "data", "optimiser"
LOSS = "regulariser (unset options keep the method's own values)"
RUNTIME = "runtime (may change when a run is resumed)"


def _option(group: str, text: str, default: Any = MISSING, *, least: float | None = None) -> Any:
    return field(default=default, metadata={"group": group, "help": text, "least": least})


@dataclass(frozen=True, kw_only=True)
class Config:
    """A complete configuration. `configure` makes one from a few options, a recipe and the data."""

    data: str = _option(RUN, "cifar10, cifar100, a folder of class folders, or an .npz of features")
    tree: str = _option(RUN, "the label tree: a built-in name or a file")
    out: str = _option(RUN, "the run's folder; the same command resumes it")
    method: Literal["hyp", "l2", "flat", "stable"] = _option(
        RUN, "the regulariser: the paper's, Euclidean CPCC, none, or the preset for real batch sizes", "hyp"
    )
    loss: Literal["ce", "supcon"] = _option(RUN, "the task loss", "ce")
    epochs: int = _option(RUN, "passes over the training set", least=1)
    seed: int = _option(RUN, "seed of the weights, the batches and the augmentation", 0, least=0)

    model: str = _option(
        MODEL, "resnet18, resnet34, resnet50 or any timm name; mlp or plain-mlp for features"
    )
    dim: int = _option(MODEL, "width of the features that the regulariser sees", least=1)
    pretrained: bool = _option(MODEL, "start from published weights, as a name like resnet18.a1_in1k does")
    weights: str | None = _option(MODEL, "start from this file of backbone weights", None)
    tune: Literal["all", "last", "none"] = _option(
        MODEL, "train the whole backbone, its last stage, or only an MLP on its cached features", "all"
    )
    hidden: int = _option(MODEL, "width of the MLP's hidden layer", 512, least=1)
    dropout: float = _option(MODEL, "dropout on the input of mlp", 0.2, least=0)

    subset: bool = _option(DATA, "leave out class folders that the tree lacks, as imagenet100 does")
    image_size: int = _option(DATA, "side of the model's input", least=0)
    preload_size: int = _option(
        DATA, "hold images on the device at this side; 0 reads them as needed", least=0
    )
    augment: Literal["none", "crop", "simclr"] = _option(DATA, "crop and flip; simclr also changes colours")
    standardize: bool = _option(DATA, "scale the MLP's input columns to mean 0 and deviation 1", True)

    alpha: float | None = _option(LOSS, "weight of the CPCC term", None, least=0)
    beta: float | None = _option(LOSS, "weight of the centre term", None, least=0)
    metric: str | None = _option(LOSS, "poincare_mean, poincare_exp, poincare, l2 or l1", None)
    c: float | None = _option(LOSS, "curvature", None)
    learn_c: bool | None = _option(LOSS, "learn the curvature", None)
    eps: float | None = _option(LOSS, "distance of the clip from the edge of the ball", None)
    leaf_only: bool | None = _option(LOSS, "correlate classes only, without their ancestors", None)
    min_count: int | None = _option(LOSS, "leave out nodes with fewer rows in the batch", None, least=1)
    sum_momentum: float | None = _option(LOSS, "momentum of running class sums", None, least=0)
    backend: str | None = _option(LOSS, "cuda, triton, cpu or torch", None)

    batch_size: int = _option(OPTIMISER, "rows in a step, over all processes", least=2)
    optimizer: Literal["sgd", "adamw"] = _option(OPTIMISER, "the update rule")
    lr: float = _option(OPTIMISER, "peak learning rate", least=0)
    momentum: float = _option(OPTIMISER, "momentum of SGD", 0.9, least=0)
    weight_decay: float = _option(OPTIMISER, "weight decay", least=0)
    schedule: Literal["cosine", "step"] = _option(OPTIMISER, "how the learning rate falls", "cosine")
    warmup_epochs: float = _option(OPTIMISER, "epochs of linear warm-up", least=0)
    step_epochs: float = _option(OPTIMISER, "the step schedule multiplies by 0.2 this often", least=1e-3)
    temperature: float = _option(OPTIMISER, "temperature of SupCon", 0.1, least=1e-3)
    precision: Literal["auto", "float32", "bfloat16", "float16"] = _option(
        OPTIMISER, "auto is mixed precision on a GPU and float32 on the CPU", "auto"
    )

    device: Literal["auto", "cpu", "cuda"] = _option(RUNTIME, "auto takes a GPU if there is one", "auto")
    compile: bool = _option(RUNTIME, "run the encoder through torch.compile", False)
    workers: int | None = _option(
        RUNTIME, "processes that read images (default: by the cores)", None, least=0
    )
    cache_dir: str = _option(RUNTIME, "where datasets and frozen features are kept", "~/.cache/hypstructure")
    quiet: bool = _option(RUNTIME, "print nothing", False)

    def __post_init__(self) -> None:
        check_options(asdict(self))

    @property
    def loss_options(self) -> dict[str, Any]:
        """The options of `HypStructureLoss` that were set, under its names."""
        names = [option.name for option in fields(self) if option.metadata["group"] == LOSS]
        return {
            name.removeprefix("sum_"): value for name in names if (value := getattr(self, name)) is not None
        }

    @property
    def views(self) -> int:
        """How many crops of each image a step sees."""
        return 2 if self.loss == "supcon" else 1


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(option: Field) -> tuple[type, tuple[str, ...] | None]:
    """The type of an option's values, and its choices if it has any."""
    hint: Any = option.type
    if get_origin(hint) is Literal:
        return str, get_args(hint)
    return (get_args(hint)[0] if isinstance(hint, types.UnionType) else hint), None


def check_options(options: dict[str, Any]) -> None:
    """Raise ValueError for an unknown option, or for a value of the wrong type or range."""
    known = {option.name: option for option in fields(Config)}
    for name, value in options.items():
        if name not in known:
            hint = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, known, n=1))
            raise ValueError(f"there is no option {name!r}{hint}")
        if value is None and known[name].default is None:
            continue
        kind, choices = value_type(known[name])
        least = known[name].metadata["least"]
        if type(value) is not kind and not (kind is float and type(value) is int):
            raise ValueError(f"{flag(name)} takes {kind.__name__}, not {value!r}")
        if choices and value not in choices:
            raise ValueError(f"{flag(name)} is one of {', '.join(choices)}, not {value!r}")
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{flag(name)} must be finite, not {value!r}")
        if least is not None and value < least:
            raise ValueError(f"{flag(name)} must be at least {least}, not {value!r}")
