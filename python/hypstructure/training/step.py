"""One step of Algorithm 1."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypstructure_ext import HypStructureLoss, LabelTree, hyp_center

from ..config import Config
from ..models import Network
from ..world import World


class Step(NamedTuple):
    loss: Tensor
    terms: dict[str, Tensor]  # detached scalars, for the log
    z: Tensor  # this process's features, detached


class Objective(nn.Module):
    """The loss of a batch. It is a module so that DDP also averages the gradient of a learned curvature."""

    def __init__(self, network: Network, regulariser: HypStructureLoss | None, config: Config, world: World):
        super().__init__()
        self.encoder, self.head, self.regulariser = network.encoder, network.head, regulariser
        self.config, self.world = config, world

    def forward(self, x: Tensor, y: Tensor) -> Step:
        """`x` holds this process's share of the batch, view after view; `y` labels the whole batch."""
        with self.world.autocast():
            z = self.encoder(x).float()
        task = self.task_loss(self.head(z), y)

        own_y = y[self.world.rows(len(y))]
        z = z[: len(own_y)]  # the first view, un-normalised
        loss = task
        terms: dict[str, Any] = {"task": task.detach()}
        if self.regulariser is not None:
            # The exp-map, the prototypes, their distances, the correlation and the centre, in one call.
            loss = task + self.regulariser(z, own_y)
            terms |= {"cpcc": self.regulariser.last_cpcc, "center": self.regulariser.last_center}
        return Step(loss, {"loss": loss.detach(), **terms}, z.detach())

    def task_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.config.loss == "ce":
            return F.cross_entropy(self.world.gather(outputs, len(y)), y)
        by_image = outputs.unflatten(0, (self.config.views, -1)).transpose(0, 1)
        return supcon_loss(self.world.gather(by_image, len(y)), y, self.config.temperature)


def train_step(
    objective: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler, x: Tensor, y: Tensor
) -> Step:
    """Compute the loss and its gradients, and update the parameters. The scaler acts under float16 only."""
    step = objective(x, y)
    optimizer.zero_grad()
    scaler.scale(step.loss).backward()
    scaler.step(optimizer)
    scaler.update()
    return step


def supcon_loss(projections: Tensor, y: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss (Khosla et al. 2020) of `[B, views, D]`, scaled by T / 0.07."""
    unit = F.normalize(projections.flatten(0, 1), dim=1)
    labels = y[:, None].expand(projections.shape[:2]).flatten()
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    positive = (labels[:, None] == labels) & ~itself

    similarity = unit @ (unit.T / temperature)
    to_all = similarity.masked_fill(itself, -torch.inf).logsumexp(dim=1)
    to_positives = (similarity * positive).sum(dim=1) / positive.sum(dim=1)
    return (to_all - to_positives).mean() * (temperature / 0.07)


def make_regulariser(config: Config, tree: LabelTree, world: World) -> HypStructureLoss | None:
    if config.method == "flat":
        return None
    try:  # a back end that cannot run here is the user's choice to mend, before training starts
        hyp_center(torch.zeros(1, 1, device=world.device), backend=config.backend)
    except RuntimeError as error:
        raise ValueError(str(error)) from error
    options = config.loss_options | {"group": world.group}
    if config.method == "l2":
        options = {"metric": "l2", "beta": 0.0} | options
    make = HypStructureLoss.stable if config.method == "stable" else HypStructureLoss
    return make(tree, **options).to(world.device)
