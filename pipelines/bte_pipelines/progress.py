"""Progress on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column
from rich.text import Text

Advance = Callable[[int], None]


def _console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(stage: str, message: str) -> None:
    _console().print(f"{stage:<10} {message}", soft_wrap=True)


class _Pace(ProgressColumn):
    def __init__(self) -> None:
        super().__init__(Column(no_wrap=True))

    def render(self, task: Task) -> Text:
        text = f"{task.completed:,.0f}/{task.total:,.0f} {task.fields['unit']}"
        rate = task.completed / task.elapsed if task.finished and task.elapsed else task.speed
        return Text(f"{text}, {rate:,.{0 if rate >= 10 else 1}f}/s" if rate else text)


@contextmanager
def bar(stage: str, total: int, unit: str) -> Iterator[Advance]:
    """A bar with rate and time left. Off a terminal it prints only its last state."""
    columns = (
        TextColumn("{task.description:<10}"),
        BarColumn(bar_width=None),
        _Pace(),
        TimeElapsedColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("left"),
    )
    with Progress(*columns, console=_console(), refresh_per_second=4) as progress:
        task = progress.add_task(stage, total=total, unit=unit)
        yield lambda amount: progress.advance(task, amount)
        # A stage may finish early, as training does once validation stops improving.
        progress.update(task, total=progress.tasks[task].completed)
