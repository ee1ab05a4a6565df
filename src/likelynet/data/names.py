"""Match the column names that users type to those in a table."""

import difflib
import unicodedata
from collections.abc import Sequence

from likelynet.data.messages import listed, quoted


def tidy_name(name: str) -> str:
    """Remove padding and line breaks, and compose accents, which macOS stores separately."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def folded_name(name: str) -> str:
    return tidy_name(name).casefold()


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the column called `name`: exactly, or else ignoring padding and letter case."""
    if name in columns:
        return name
    if tidy_name(name) in columns:
        return tidy_name(name)
    folded, wanted = {column: folded_name(column) for column in columns}, folded_name(name)
    matches = [column for column, key in folded.items() if key == wanted]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"column {quoted(name)} could be any of {listed(matches)}; spell it exactly")
    nearest = difflib.get_close_matches(wanted, folded.values(), n=1)
    suggestions = [column for column, key in folded.items() if key in nearest]
    hint = f"did you mean {quoted(suggestions[0])}? The" if suggestions else "the"
    raise ValueError(f"there is no column {quoted(name)}; {hint} columns are {listed(columns)}")
