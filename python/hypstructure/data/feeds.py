"""Batches on the device: features as they are, small images from memory, large ones from their files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from ..config import Config
from ..world import World
from .augment import ColourJitter, random_resized_crop, random_shift
from .dataset import Images, Inputs
from .decoding import decode


class Feed(ABC):
    """The inputs of one split."""

    inference_batch: int

    def __init__(self, size: int, config: Config, world: World) -> None:
        self.size, self.config, self.world = size, config, world

    @abstractmethod
    def batches(self, indices: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
        """A batch per tensor of row indices. For training it is augmented, and holds view after view."""

    @torch.no_grad()
    def through(self, module: nn.Module, label: str | None = None) -> Tensor:
        """The module's float32 output for every row, in order. The processes share the work."""
        shared = self.size >= self.world.size
        rows = torch.arange(self.size, device=self.world.device)
        indices = rows[self.world.rows(self.size) if shared else slice(None)].split(self.inference_batch)
        module.eval()
        outputs = []
        for batch in self._progress(self.batches(indices, training=False), len(indices), label):
            with self.world.autocast():
                outputs.append(module(batch).float())
        return self.world.gather(torch.cat(outputs), self.size) if shared else torch.cat(outputs)

    def _progress(self, batches: Iterator[Tensor], total: int, label: str | None) -> Iterable[Tensor]:
        if label is None or self.config.quiet or not self.world.is_main:
            return batches
        return tqdm(batches, label, total, leave=False, delay=1, disable=None)


class FeatureFeed(Feed):
    inference_batch = 8192

    def __init__(self, features: Tensor, config: Config, world: World) -> None:
        super().__init__(len(features), config, world)
        self.features = features.to(world.device)

    def batches(self, indices: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
        repeat = training and self.config.views > 1  # SupCon's views then differ by dropout alone
        for rows in indices:
            yield self.features.index_select(0, rows.repeat(self.config.views) if repeat else rows)


class _ImageFeed(Feed):
    def __init__(self, images: Images, config: Config, world: World) -> None:
        super().__init__(len(images), config, world)
        self.images = images
        self.inference_batch = min(config.batch_size, 512 if world.on_gpu else 64)
        self._jitter = ColourJitter().to(world.device)

    def _finish(self, batch: Tensor, training: bool) -> Tensor:
        if training and self.config.augment == "simclr":
            batch = self._jitter(batch)
        return batch.contiguous(memory_format=torch.channels_last)


class PixelFeed(_ImageFeed):
    """Small images, held on the device as bytes: a step needs nothing from the host."""

    def __init__(self, images: Images, config: Config, world: World) -> None:
        super().__init__(images, config, world)
        side = config.preload_size
        jobs = [(rows.numpy(), None) for rows in torch.arange(self.size).split(1024)]
        self.pixels = torch.empty(self.size, 3, side, side, dtype=torch.uint8, device=world.device)
        decoded = self._progress(
            decode(images, jobs, side, 1, config.workers, world.device), len(jobs), "reading"
        )
        for target, batch in zip(self.pixels.split(1024), decoded, strict=True):
            target.copy_(batch)

    def batches(self, indices: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
        size, augment = self.config.image_size, self.config.augment
        for rows in indices:
            batch = self.pixels.index_select(0, rows.repeat(self.config.views) if training else rows) / 255
            if training and augment != "none":
                batch = (random_shift if augment == "crop" else random_resized_crop)(batch, size)
            elif size != self.config.preload_size:
                batch = F.interpolate(batch, size, mode="bilinear")
            yield self._finish(batch, training)


class FileFeed(_ImageFeed):
    """Large images, cropped at full resolution by worker processes."""

    def batches(self, indices: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
        config = self.config
        augmented = training and config.augment != "none"
        seeds = torch.randint(2**31, (len(indices),)).tolist()
        on_host = torch.cat(list(indices)).cpu().split([len(rows) for rows in indices])
        jobs = [
            (rows.numpy(), seed if augmented else None) for rows, seed in zip(on_host, seeds, strict=True)
        ]
        for batch in decode(
            self.images, jobs, config.image_size, config.views, config.workers, self.world.device
        ):
            if training and not augmented:
                batch = batch.repeat(config.views, 1, 1, 1)
            yield self._finish(batch / 255, training)


def make_feed(inputs: Inputs, config: Config, world: World) -> Feed:
    if isinstance(inputs, Tensor):
        return FeatureFeed(inputs, config, world)
    return (PixelFeed if config.preload_size else FileFeed)(inputs, config, world)
