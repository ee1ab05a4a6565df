"""How large a model to train, and for how long, given the size of the table."""

import math
from dataclasses import dataclass, replace

PRESETS = ("fast", "default", "best")


@dataclass(frozen=True)
class Plan:
    members: int
    width: int
    depth: int
    batch: int
    steps: int
    blocks: int  # the rows are dealt into so many blocks, and each member holds two out
    checks: int  # of the held-out loss, if training runs to the end
    rate: float

    @staticmethod
    def of(preset: str, rows: int) -> "Plan":
        size = max(rows / 2000, 1)
        batch = min(2 ** round(math.log2(256 * size**0.28)), 2048)
        steps = max(600 * size**0.25, min(4 * rows, 4e6 + rows) / batch)
        rate = 0.015 if rows < 500 else 0.025
        plan = Plan(12 if rows < 1000 else 8, 64, 2, batch, round(steps), 0, 24, rate)
        if preset == "fast":
            plan = replace(plan, members=4, width=48, steps=round(steps * 0.4), checks=8, rate=1.3 * rate)
        if preset == "best":
            plan = replace(plan, members=16, width=128, depth=3, steps=round(steps * 3), checks=60, rate=0.6 * rate)
        blocks = max(16, rows // 1500) if rows >= 1000 else max(plan.members, 8)
        return replace(plan, blocks=blocks)

    def pilot(self, rows: int) -> "Plan":
        """The shorter run on which families are compared."""
        members = self.members // 2 if rows >= 1000 and self.members > 4 else self.members
        blocks = max(members, 8, rows // 2000)
        steps = min(round(self.steps * 0.6), 1500)
        return replace(self, members=members, batch=min(self.batch, 512), steps=steps, blocks=blocks, checks=8)
