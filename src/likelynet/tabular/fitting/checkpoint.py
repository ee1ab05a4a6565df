"""Save a long fit as it goes, so that running it again goes on from there."""

import contextlib
import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from likelynet.tabular.container import read_file, write_file
from likelynet.tabular.fitting.holdout import Correction, Verdict
from likelynet.tabular.fitting.training import Trainer


@dataclass
class Checkpoint:
    """A file that is rewritten every `seconds`. The caller removes it once the model is safe."""

    path: str | os.PathLike[str]
    seconds: float = 30.0
    resumed_at: int = 0

    def attach(self, trainer: Trainer, identity: list[Any]) -> None:
        """Resume from the file if it is of this same fit, and save to it from now on."""
        digest = hashlib.sha256()
        for part in identity:
            digest.update(
                part.contiguous().numpy().data if isinstance(part, torch.Tensor) else repr(part).encode()
            )
        self._fingerprint, self._saved, content = digest.hexdigest(), time.monotonic(), None
        if trainer.team.leads:
            with contextlib.suppress(OSError, ValueError):  # none, or not ours to read: start afresh
                content = read_file(self.path)
        if content := trainer.team.agree(
            content if content and content.get("fit") == self._fingerprint else None
        ):
            _restore(trainer, content)
            self.resumed_at = trainer.step
        if trainer.team.leads:
            trainer.after_step = lambda: self._save_if_due(trainer)

    def _save_if_due(self, trainer: Trainer) -> None:
        if time.monotonic() - self._saved < self.seconds:
            return
        (entry,) = trainer.entries
        verdicts = [
            v and [*v[:3], [part.numpy() for part in v.correction], *v[4:]]
            for v in (entry.verdict, entry.latest)
        ]
        content = {
            "fit": self._fingerprint,
            "step": trainer.step,
            "history": trainer.history,
            "verdicts": verdicts,
        }
        content |= {"best_step": entry.step, "outputs": entry.outputs.numpy()}
        write_file(
            self.path, content | {"tensors": [tensor.detach().cpu().numpy() for tensor in trainer.state]}
        )
        self._saved = time.monotonic()

    def remove(self) -> None:
        if hasattr(self, "_fingerprint"):
            with contextlib.suppress(OSError, ValueError):
                if "fit" in read_file(self.path):
                    Path(self.path).unlink()


@torch.no_grad()
def _restore(trainer: Trainer, content: dict[str, Any]) -> None:
    for tensor, saved in zip(trainer.state, content["tensors"], strict=True):
        tensor.copy_(torch.tensor(saved))
    (entry,) = trainer.entries
    trainer.step, trainer.history = content["step"], content["history"]
    entry.step, entry.outputs = content["best_step"], torch.tensor(content["outputs"])
    for verdict in content["verdicts"]:
        verdict[3] = Correction(*map(torch.tensor, verdict[3]))
    entry.verdict, entry.latest = map(Verdict._make, content["verdicts"])
