"""What the user can say about a file that its contents leave open."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "category", "date"]


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name; None means "work it out"."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        separator = self.separator
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
            raise ValueError(f"--separator must be one character, such as ';', or 'tab'; got {separator!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ','; got {self.decimal!r}")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"--date-order must be dmy, mdy or ymd; got {self.date_order!r}")
        if self.header_row is not None and self.header_row < 1:
            raise ValueError(f"--header-row counts from 1; got {self.header_row}")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise ValueError(
                    f"--encoding must name an encoding, such as utf-8 or cp1252; got {self.encoding!r}"
                ) from None
