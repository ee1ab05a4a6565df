"""What the plots have in common."""

from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

SIZE = (4.8, 3.4)
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#6b7280"
BAND: dict[str, Any] = {"color": GREY, "alpha": 0.2, "linewidth": 0}
LINE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, title: str, x: str, y: str, *, legend: bool = True) -> Figure:
    ax.set(xlabel=x, ylabel=y)
    ax.set_title(title, loc="left", fontweight="bold", fontsize="medium")
    if legend:
        ax.legend(fontsize="small", framealpha=0.8, edgecolor="none")
    return cast(Figure, ax.figure)


def as_text(name: Any, longest: int = 26) -> str:
    """A user's name, kept from being read as mathematics or, by a leading underscore, left out of a legend."""
    text = " ".join(str(name).split())
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")
