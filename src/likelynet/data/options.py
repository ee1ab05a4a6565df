"""What the user can say about a table that its contents leave open."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from likelynet.data.messages import on_command_line

LAYOUT = ("separator", "encoding", "header_row", "sheet")
"""The options that say how a file is split into cells. The others say how cells are spelt."""


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `open_table`. None means "work it out"."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    missing: Any = ()  # becomes a tuple of text

    def __post_init__(self) -> None:
        codes = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        object.__setattr__(
            self, "missing", tuple(str(code).strip() for code in (() if codes is None else codes))
        )
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        separator = self.separator
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
            raise self._refusal("separator", "be one character, such as ';', or 'tab'")
        if self.decimal not in (None, ".", ","):
            raise self._refusal("decimal", "be '.' or ','")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise self._refusal("date_order", "be dmy, mdy or ymd")
        if self.header_row is not None and self.header_row < 1:
            raise self._refusal("header_row", "count from 1")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError, ValueError:
                raise self._refusal("encoding", "name an encoding, such as utf-8 or cp1252") from None

    def _refusal(self, name: str, rule: str) -> ValueError:
        shown = "--" + name.replace("_", "-") if on_command_line() else name
        return ValueError(f"{shown} must {rule}; got {getattr(self, name)!r}")

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value}
