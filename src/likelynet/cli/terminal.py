"""What a person at a terminal sees."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping


@contextlib.contextmanager
def progress_bar(*, shown: bool) -> Iterator[Callable[[str, float], None] | None]:
    if not shown or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Preparing", total=1)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)


def print_lines(lines: Mapping[str, str]) -> None:
    width = max(map(len, lines)) + 2
    for label, text in lines.items():
        print(f"{label:{width}}" + text.replace("\n", "\n" + " " * width))
