"""Tables in and out: files as people save them become typed Polars frames."""

from .labels import match_labels
from .names import find_column
from .options import Kind, ReadOptions
from .reading import read_table
from .writing import check_destination, write_table

__all__ = [
    "Kind",
    "ReadOptions",
    "check_destination",
    "find_column",
    "match_labels",
    "read_table",
    "write_table",
]
