"""Rewrite the table of families in families.md from the registry."""

import re
from pathlib import Path

import likelynet as ln

PAGE = Path(__file__).with_name("families.md")


def family_table():
    lines = ["| Family | It suits | Raw outputs, in order | Also |", "|---|---|---|---|"]
    for family in map(ln.family, ln.families.available()):
        also = ["exposure"] * family.takes_exposure + ["censoring"] * family.has_log_tails
        lines.append(
            f"| `{family.name}` | {family.derivation.suits} | {family.activation} | {', '.join(also)} |"
        )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    text = PAGE.read_text("utf-8")
    PAGE.write_text(re.sub(r"\| Family \| It suits.*\n(\|.*\n)*", lambda _: family_table(), text), "utf-8")
