"""How large a model to train, and for how long, given the size of the table."""

import math
from dataclasses import dataclass, replace

PRESETS = ("fast", "default", "best")


@dataclass(frozen=True)
class TrainingPlan:
    members: int
    width: int
    depth: int
    batch: int
    steps: int
    blocks: int  # the rows are dealt into so many blocks, and each member holds two out
    checks: int  # of the held-out loss, if training runs to the end
    rate: float
    earliest_stop: int = 0  # no row has been seen twice by then, so nothing can have overfitted

    @staticmethod
    def of(preset: str, rows: int) -> "TrainingPlan":
        size = max(rows / 2000, 1)
        batch = min(2 ** round(math.log2(256 * size**0.25)), 2048)
        # Large tables get four passes, and the very largest little more than one.
        steps = max(450 * size**0.25, min(4 * rows, 4e6 + rows) / batch)
        width = 32 if rows < 3000 else 48 if rows < 30_000 else 64
        plan = TrainingPlan(8, width, 2, batch, round(steps), 0, 16, 0.015 if rows < 500 else 0.025)
        if preset == "fast":
            smaller = {"members": 3, "width": 32, "steps": round(steps / 5)}
            plan = replace(plan, **smaller, checks=4, rate=2 * plan.rate)
        if preset == "best":
            larger = {"members": 16, "width": 2 * width, "depth": 3, "steps": round(steps * 4)}
            plan = replace(plan, **larger, checks=48, rate=0.6 * plan.rate)
        return replace(
            plan,
            blocks=max(plan.members, 16 if rows >= 1000 else 12, rows // 1500),
            earliest_stop=round(1.5 * rows / batch),
        )

    def pilot(self, rows: int) -> "TrainingPlan":
        """The shorter run on which families are compared."""
        members = max(self.members // 2, 3)
        blocks = max(members, 6 if rows < 1000 else 10, rows // 1500)
        steps = min(round(self.steps * 0.6), 1500)
        checks = min(self.checks, 6)
        return replace(
            self,
            members=members,
            batch=min(self.batch, 256 if rows < 30_000 else 512),
            steps=steps,
            blocks=blocks,
            checks=checks,
        )

    def for_the_fallback(self) -> "TrainingPlan":
        """A network that starts from the trained one has only to learn what is left without each column."""
        return replace(
            self, steps=min(round(0.5 * self.steps), 1000), checks=min(self.checks, 5), earliest_stop=0
        )

    def for_a_backtest(self) -> "TrainingPlan":
        return replace(self, members=max(self.members // 2, 3), checks=min(self.checks, 8))

    def widened(self, outputs: int) -> "TrainingPlan":
        """Many classes or targets need room in the last hidden layer."""
        return replace(self, width=max(self.width, min(16 * math.ceil(outputs / 8), 128)))
