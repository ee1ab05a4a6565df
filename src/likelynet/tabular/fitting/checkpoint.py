"""Save a long fit as it goes, so that running it again goes on from there."""

import contextlib
import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from likelynet.models.container import read_file, write_file
from likelynet.tabular.fitting.holdout import Assessment, Correction
from likelynet.tabular.fitting.training import Trainer


@dataclass
class Checkpoint:
    """A file in which `fit` saves its progress every `seconds`. Call `remove` once the model is saved.

    A fit of the same rows and settings resumes from it, and `resumed_at` is then the step. Any other ignores it.
    """

    path: str | os.PathLike[str]
    seconds: float = 30.0
    resumed_at: int = 0

    def resume(self, trainer: Trainer, identity: list[Any]) -> None:
        """Resume from the file if it is of this same fit."""
        digest = hashlib.sha256()
        for part in identity:
            digest.update(
                part.contiguous().numpy().data if isinstance(part, torch.Tensor) else repr(part).encode()
            )
        self._fingerprint, self._saved, content = digest.hexdigest(), time.monotonic(), None
        if trainer.team.leads:
            with contextlib.suppress(
                OSError, ValueError, KeyError
            ):  # none, or not ours to read: start afresh
                content = read_file(self.path).content({})
        if content := trainer.team.agree(
            content if content and content.get("fit") == self._fingerprint else None
        ):
            _restore(trainer, content)
            self.resumed_at = trainer.step

    def save_if_due(self, trainer: Trainer) -> None:
        """Write the state, if enough time has passed since the last save."""
        if not trainer.team.leads or time.monotonic() - self._saved < self.seconds:
            return
        (contender,) = trainer.contenders
        assessments = [
            v and [*v[:3], [part.numpy() for part in v.correction], *v[4:]]
            for v in (contender.assessment, contender.latest)
        ]
        content = {
            "fit": self._fingerprint,
            "step": trainer.step,
            "history": trainer.history,
            "assessments": assessments,
        }
        content |= {"best_step": contender.step, "outputs": contender.outputs.numpy()}
        write_file(
            self.path, content | {"tensors": [tensor.detach().cpu().numpy() for tensor in trainer.state]}
        )
        self._saved = time.monotonic()

    def remove(self) -> None:
        """Delete the file, if it is a checkpoint."""
        if hasattr(self, "_fingerprint"):
            with contextlib.suppress(OSError, ValueError, KeyError):
                if "fit" in read_file(self.path).content({}):
                    Path(self.path).unlink()


@torch.no_grad()
def _restore(trainer: Trainer, content: dict[str, Any]) -> None:
    for tensor, saved in zip(trainer.state, content["tensors"], strict=True):
        tensor.copy_(torch.tensor(saved))
    (contender,) = trainer.contenders
    trainer.step, trainer.history = content["step"], content["history"]
    contender.step, contender.outputs = content["best_step"], torch.tensor(content["outputs"])
    for assessment in content["assessments"]:
        assessment[3] = Correction(*map(torch.tensor, assessment[3]))
    contender.assessment, contender.latest = map(Assessment._make, content["assessments"])
