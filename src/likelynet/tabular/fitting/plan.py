"""How large a model to train, and for how long, given the size of the table."""

import math
from dataclasses import dataclass, replace

PRESETS = ("fast", "default", "best")
_CHANNELS_TO_MEMORISE = 10  # with so many, nearly every row has a combination of its own
# Below so many rows: the members and their width. Prediction has to stay quick, so wider members are also fewer.
_SIZES = ((500, 8, 32), (3000, 6, 48), (10_000, 8, 64), (math.inf, 6, 80))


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
    dropout: float  # the rate, as a multiple of the squared share of the target's variance that is noise
    most_dropout: float
    patience: int = 0  # steps to go on for, beyond a share of those that the best network so far took
    earliest_stop: int = 0  # no row has been seen twice by then, so nothing can have overfitted

    @staticmethod
    def of(preset: str, rows: int) -> TrainingPlan:
        size = max(rows / 2000, 1)
        batch = min(2 ** round(math.log2(256 * size**0.25)), 2048)
        # As the square root of the rows from 2,000 to 30,000, and as the fourth root on either side.
        steps = 700 * min(rows / 600, 1) ** 0.25 * (size * min(size, 15)) ** 0.25
        # Large tables get four passes at least, and the very largest little more than one.
        steps = max(steps, min(4 * rows, 4e6 + rows) / batch)
        members, width = next((members, width) for most, members, width in _SIZES if rows < most)
        dropout = min(12_000 / rows, 1.5)  # more rows leave less to overfit
        plan = TrainingPlan(
            members, width, 3, batch, round(steps), 0, 16, 0.015 if rows < 500 else 0.025, dropout, 0.4
        )
        if preset == "fast":
            smaller = {
                "members": 3,
                "width": min(width, 64),
                "steps": round(steps / 4 / min(size, 15) ** 0.17),
            }
            plan = replace(plan, **smaller, checks=6, rate=1.3 * plan.rate, most_dropout=0.12)
        if preset == "best":
            larger = {"members": 24, "width": width + 48, "steps": round(steps * 1.25)}
            plan = replace(
                plan, **larger, checks=24, rate=0.7 * plan.rate, dropout=2 * dropout, most_dropout=0.5
            )
        return replace(
            plan,
            blocks=max(plan.members, 16 if rows >= 1000 else 12, rows // 1500),
            patience=round(min(0.15 * plan.steps, 2.5 * plan.steps**0.5)),
            earliest_stop=round(1.5 * rows / batch),
        )

    def pilot(self, rows: int) -> TrainingPlan:
        """The shorter run on which families are compared."""
        members = max(self.members // 2, 3)
        blocks = max(members, 6 if rows < 1000 else 10, rows // 1500)
        steps = min(round(self.steps * 0.45), round(12 * self.steps**0.5), 1500)
        checks = min(self.checks // 2, 6)
        return replace(
            self,
            members=members,
            width=min(self.width, 64),
            depth=2,
            batch=min(self.batch, 256 if rows < 30_000 else 512),
            steps=steps,
            blocks=blocks,
            checks=checks,
        )

    def for_the_fallback(self) -> TrainingPlan:
        """A network that starts from the trained one has only to learn what is left without each column."""
        return replace(
            self,
            steps=min(round(0.33 * self.steps), round(8 * self.steps**0.5)),
            checks=min(self.checks // 2, 5),
            earliest_stop=0,
        )

    def for_channels(self, count: int) -> TrainingPlan:
        """A network can only memorise rows by combinations of many features. With few, dropout would only blur."""
        share = min(count / _CHANNELS_TO_MEMORISE, 1) ** 2
        return replace(self, dropout=share * self.dropout, most_dropout=share * self.most_dropout)

    def with_fixed_signs(self) -> TrainingPlan:
        """A monotone network has few units of each kind, and its constraint already holds it back."""
        return replace(self, dropout=self.dropout / 4, most_dropout=self.most_dropout / 2)

    def for_a_backtest(self) -> TrainingPlan:
        return replace(self, members=max(self.members // 2, 3), checks=min(self.checks, 8))

    def widened(self, outputs: int) -> TrainingPlan:
        """Many classes or targets need room in the last hidden layer."""
        return replace(self, width=max(self.width, min(16 * math.ceil(outputs / 8), 128)))
