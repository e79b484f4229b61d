"""From what the user typed to the reader for it."""

from collections.abc import Collection
from pathlib import Path

from torch import Tensor

from ..config import Config
from .dataset import Dataset, Inputs
from .features import read_feature_dataset, read_features
from .folders import read_class_folders, read_image_folder
from .named import TEST_SETS, TRAINING_SETS, read_named_dataset, read_named_images


def locate(data: str, names: Collection[str] = TRAINING_SETS) -> str:
    """An absolute path if `data` exists, else one of `names`: the same data from any working directory."""
    path = Path(data).expanduser()
    if data and path.exists():
        return str(path.resolve())
    if (name := data.lower().replace("-", "")) in names:
        return name
    raise FileNotFoundError(f"{data!r} is neither a file, a folder nor one of {', '.join(names)}")


def open_dataset(located: str, cache_dir: str, only: list[str] | None = None) -> Dataset:
    """Open what `locate` returned. Of a folder, `only` picks some classes."""
    path = Path(located)
    if located not in TRAINING_SETS and not path.exists():
        raise FileNotFoundError(
            f"{path} is gone: if it has moved, repeat the train command with the new --data"
        )
    if path.is_absolute() and path.is_dir():
        return read_class_folders(path, only)
    return read_feature_dataset(path) if path.is_absolute() else read_named_dataset(located, cache_dir)


def open_ood(data: str, config: Config, input_width: int | None) -> Inputs:
    """Unlabelled inputs of the kind that a run was trained on: features of `input_width`, or images."""
    path = Path(locate(data, TEST_SETS))
    is_features = path.is_absolute() and path.is_file()
    if is_features and input_width is None:
        raise ValueError(
            f"{config.out} was trained on images, so {data} must be a folder or a dataset's name"
        )
    if not is_features and input_width is not None:
        raise ValueError(f"{config.out} was trained on features, so {data} must be an .npz with `x`")
    if not path.is_absolute():
        return read_named_images(str(path), config.cache_dir)
    inputs = read_features(path) if is_features else read_image_folder(path)
    if isinstance(inputs, Tensor) and inputs.shape[1] != input_width:
        raise ValueError(f"x in {data} has {inputs.shape[1]} columns, and {config.out} takes {input_width}")
    return inputs
