"""Progress on stderr."""

import threading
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

_display: list[Progress] = []
_turn = threading.Lock()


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
    with _turn:
        # Stages that run at once share a display, as two would write over each other.
        if not _display:
            _display.append(_new_display())
            _display[0].start()
        progress = _display[0]
        number = progress.add_task(stage, total=total, unit=unit)
        task = progress.tasks[-1]
    try:
        yield lambda amount: progress.advance(number, amount)
        # A stage may finish early, as training does once validation stops improving.
        progress.update(number, total=task.completed)
    finally:
        with _turn:
            progress.remove_task(number)
            if not progress.tasks:
                _display.pop().live.stop()
            progress.console.print(progress.make_tasks_table([task]))


def _new_display() -> Progress:
    console = _console()
    return Progress(
        TextColumn("{task.description:<10}"),
        BarColumn(bar_width=None),
        _Pace(),
        TimeElapsedColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("left"),
        console=console,
        refresh_per_second=4,
        transient=True,
        disable=not console.is_terminal,
    )
