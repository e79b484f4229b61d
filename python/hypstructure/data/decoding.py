"""Reading and cropping images in worker processes."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .augment import CROP_AREA
from .dataset import Images

Job = tuple[np.ndarray, int | None]  # a batch's indices, and the seed of its random crops if it has any


class _Decoder(Dataset):
    def __init__(self, images: Images, side: int, views: int) -> None:
        self.images, self.side, self.views = images, side, views

    def __getitem__(self, job: Job) -> Tensor | ValueError:
        indices, seed = job
        images = (self.images[index] for index in indices)
        try:
            if seed is None:
                crops = [[self._centre_crop(image)] for image in images]
            else:
                with torch.random.fork_rng(devices=[]):  # the same crops with any number of workers
                    torch.default_generator.manual_seed(seed)
                    crops = [[self._random_crop(image) for _ in range(self.views)] for image in images]
        except ValueError as error:
            return error  # raised here, DataLoader would bury the file's name in a traceback
        pixels = np.stack([crop for view in zip(*crops, strict=True) for crop in view])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def _centre_crop(self, image: Image.Image) -> np.ndarray:
        return np.asarray(ImageOps.fit(image, (self.side, self.side), Image.Resampling.BILINEAR))

    def _random_crop(self, image: Image.Image) -> np.ndarray:
        from torchvision.transforms import RandomHorizontalFlip, RandomResizedCrop

        return np.asarray(RandomHorizontalFlip()(RandomResizedCrop(self.side, CROP_AREA)(image)))


def decode(
    images: Images, jobs: Sequence[Job], side: int, views: int, workers: int | None, device: torch.device
) -> Iterator[Tensor]:
    """A uint8 batch [views · B, 3, side, side] per job, with every image's first view first."""
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1, 16)
    workers = min(workers, len(jobs))
    loader = DataLoader(
        _Decoder(images, side, views),
        batch_size=None,
        sampler=jobs,
        num_workers=workers if workers > 1 else 0,
        pin_memory=device.type == "cuda",
    )
    for batch in loader:
        if isinstance(batch, ValueError):
            raise batch
        yield batch.to(device, non_blocking=True)
