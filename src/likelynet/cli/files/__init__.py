"""Tables in and out: files as people save them become typed Polars frames."""

from .labels import match_labels
from .names import find_column
from .options import Kind, ReadOptions
from .pieces import Share
from .reading import is_large, open_source, read_pieces, read_table
from .writing import check_destination, write_table

__all__ = [
    "Kind",
    "ReadOptions",
    "Share",
    "check_destination",
    "find_column",
    "is_large",
    "match_labels",
    "open_source",
    "read_pieces",
    "read_table",
    "write_table",
]
