"""The tuning loop of one worker: stream images, step, validate, save and stop."""

import json
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.torch
import torch
import torch.distributed as peers
from torch import Tensor

from planktonray.arrays import flatten_groups, split_groups
from planktonray.errors import ModelError
from planktonray.features.device import upload
from planktonray.features.finetune.config import SMALLEST_BATCH, FinetuneConfig, Progress, balancing_chances
from planktonray.features.finetune.model import FinetuneModel
from planktonray.features.vit.model import Vit, byte_tensor
from planktonray.features.vit.pose import ReducedImage, are_scenes, reduce_image
from planktonray.records import Array, Pixels, WorkerContext

Read = Callable[[Array], Iterable[tuple[int, Pixels]]]  # those of these images that can be read, in any order
WINDOW, _WINDOW_EPOCHS = 24_576, 6  # images in a worker's memory, and how long they stay if there are more
_HARMLESS_RISE = 0.02  # of the validation loss
_CHECKS, _PATIENCE, _WARM_UP, _PACING_STEPS, _SAVE_SECONDS = 10, 3, 0.08, 5, 20


@dataclass(frozen=True)
class _Window:
    images: list[ReducedImage]
    y: Array


def tune(base: Vit, config: FinetuneConfig, read: Read, context: WorkerContext) -> tuple[Vit, Progress]:
    """`context.report` is given the progress. In a process group the workers share every batch."""
    with ThreadPoolExecutor(1) as background:
        return _Tuning(base, config, read, context, background).run()


class _Tuning:
    def __init__(
        self, base: Vit, config: FinetuneConfig, read: Read, context: WorkerContext, background: ThreadPoolExecutor
    ) -> None:
        self.config, self.read, self.context, self.background = config, read, context, background
        self.started, self.saved = time.monotonic(), -math.inf
        self.device, self.batch = torch.device(context.device), max(SMALLEST_BATCH, config.batch // context.size)
        saved = safetensors.torch.load(context.resumed) if context.resumed else {}
        self.progress = Progress(**json.loads(saved["progress"].numpy().tobytes())) if saved else Progress()
        self.started -= self.progress.seconds
        self.streams = (~config.held).sum() > WINDOW
        self.window_steps = -(-WINDOW * _WINDOW_EPOCHS // self.batch) if self.streams else 2**62
        self.held = self._load(np.flatnonzero(config.held))
        window = self._draw(self.progress.steps // self.window_steps)
        scenes = saved["scenes"] if saved else self._agreed(are_scenes(window.images[:: len(window.y) // 200 + 1]))
        self.model = FinetuneModel(base, config, bool(scenes), self.device)
        self.optimizer = torch.optim.Adam(self.model.rates(), betas=(0.9, 0.99), fused=True)
        self._enter(window)
        self.kept: dict[str, Tensor] = {}  # weights, and their validation losses
        if saved:
            self._restore(saved)
        else:
            self.model.start_from(self.pretrained, self._tensor(window.y))

    def run(self) -> tuple[Vit, Progress]:
        progress, planned = self.progress, max(1, round(self.config.views / (self.batch * self.context.size)))
        model = torch.nn.parallel.DistributedDataParallel(self.model) if self.context.size > 1 else self.model
        first_step, first_time = progress.steps, time.monotonic()
        left = max(1, round(planned * (1 - progress.done)))  # a resumed run may have other workers
        planned = first_step + left
        while progress.done < 1 and progress.worse < _PATIENCE:
            self._step(model, progress.done + (1 - progress.done) / left / 2)
            progress.done = 1 if left == 1 else progress.done + (1 - progress.done) / left
            left -= 1
            progress.seconds = time.monotonic() - self.started
            if left and (progress.steps - first_step) % _PACING_STEPS == 0:
                # Short of time, the schedule is run faster. Cut off, it would end at a high learning rate.
                pace = (time.monotonic() - first_time) / (progress.steps - first_step)
                affordable = int(self._agreed((self.config.minutes * 60 - progress.seconds) / pace))
                left = max(1, min(planned - progress.steps, affordable))
                progress.ended = "time" if left < planned - progress.steps else "schedule"
                self.context.report(progress)
            if progress.done * _CHECKS >= progress.checks + 1:
                self._check()
            if progress.steps % self.window_steps == 0 and left:
                self._enter(self.upcoming.result())
        if progress.done < 1:
            progress.ended = "validation"
        self.model.load_state_dict({name: self.kept[name] for name in self.model.state_dict()})
        return self.model.export(), progress

    def _step(self, model: torch.nn.Module, at: float) -> None:
        random = self._seed(0, self.progress.steps)
        rows = np.searchsorted(self.chances, random.random(self.batch) * self.chances[-1])
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * min(1, at / _WARM_UP) * (1 + math.cos(math.pi * at)) / 2
        images = [self.window.images[row] for row in rows]
        model(images, self._tensor(self.window.y[rows]), self.pretrained[self._tensor(rows)]).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.progress.steps += 1
        self.progress.views += self.batch * self.context.size

    def _check(self) -> None:
        """The latest weights are kept unless they are clearly worse: a small validation set is noisy."""
        progress, state = self.progress, self.model.state_dict()
        progress.checks = int(progress.done * _CHECKS)
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise ModelError("Tuning diverged: the weights are no longer finite.")
        losses, right = torch.zeros(0), None
        if len(self.held.y):
            losses, right = self.model.validate(self.held.images, self._tensor(self.held.y))
        rise = losses.cpu() - self.kept.get("losses", losses.cpu())
        # While the learning rate is high, a setback says little about where the run will end.
        if self._agreed(progress.done > 0.4 and clearly_positive(rise - _HARMLESS_RISE)):
            progress.worse += 1
        else:
            self.kept = {name: tensor.cpu().clone() for name, tensor in (state | {"losses": losses}).items()}
            progress.worse, progress.accuracy = 0, None if right is None else float(right.float().mean())
        if self._agreed(progress.done < 1 and time.monotonic() - self.saved > _SAVE_SECONDS):
            self.context.save(self._checkpoint)
            self.saved = time.monotonic()

    def _checkpoint(self) -> bytes:
        groups = {"now": self.model.state_dict(), "kept": self.kept} | self.optimizer.state_dict()["state"]
        tensors = flatten_groups(groups)
        tensors["progress"] = byte_tensor(json.dumps(asdict(self.progress)).encode())
        return safetensors.torch.save(tensors | {"scenes": torch.tensor([self.model.embedder.scenes])})

    def _restore(self, saved: dict[str, Tensor]) -> None:
        groups = split_groups(saved)
        self.model.load_state_dict(groups["now"])
        self.kept = groups["kept"]
        state = {int(group): held for group, held in groups.items() if group.isdigit()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})

    def _enter(self, window: _Window) -> None:
        number = self.progress.steps // self.window_steps
        if self.streams:
            self.upcoming = self.background.submit(self._draw, number + 1)
        self._seed(1, number)
        self.window, self.pretrained = window, self.model.pretrained_vectors(window.images)
        self.chances = np.cumsum(balancing_chances(window.y))

    def _draw(self, number: int) -> _Window:
        rows = np.flatnonzero(~self.config.held)
        if self.streams:
            random = np.random.default_rng((self.config.seed, self.context.rank, 2, number))
            rows = random.choice(rows, WINDOW, replace=False, p=balancing_chances(self.config.y[rows]))
        return self._load(rows)

    def _load(self, rows: Array) -> _Window:
        # The copy lets go of the bin that an image was cut from.
        found = {row: reduce_image(pixels.copy()) for row, pixels in self.read(rows)}
        return _Window([found[row] for row in sorted(found)], self.config.y[sorted(found)].astype(np.int64))

    def _seed(self, *keys: int) -> np.random.Generator:
        """Each step has its own seed, so a resumed run goes on as the unbroken one would have."""
        random = np.random.default_rng((self.config.seed, self.context.rank, *keys))
        torch.manual_seed(int(random.integers(2**62)))
        return random

    def _agreed(self, value: float) -> float:
        """The first worker's value."""
        if self.context.size == 1:
            return value
        shared = torch.tensor(float(value), device=self.device)
        peers.broadcast(shared, 0)
        return float(shared)

    def _tensor(self, values: Array) -> Tensor:
        return upload(torch.from_numpy(values), self.device)


def clearly_positive(values: Tensor) -> bool:
    """Whether the mean is more than two standard errors above 0."""
    return len(values) > 1 and bool(values.mean() > 2 * values.std() / math.sqrt(len(values)))
