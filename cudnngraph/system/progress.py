"""A progress bar on standard error, drawn only on a terminal; or in the cell of a notebook."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..core.wording import printable

REFRESHES = 4  # a second


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def progress_bar(title: str, total: float | None, show: bool = True) -> Iterator[Callable[..., None]]:
    """Gives a function of the text beside the bar and how much is done, by default one more. The bar goes when done.

    An integer `total` counts steps. One of 1.0 shows a share.
    """
    if show and _in_notebook():
        yield from _in_cell(title, total)
        return
    if not (show and on_terminal()):
        yield lambda text, done=None: None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    counters = progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=20),
        *([progress.TaskProgressColumn()] if isinstance(total, float) else counters),
        progress.TextColumn("{task.fields[text]}", markup=False, table_column=Column(no_wrap=True)),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=REFRESHES,
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),  # or a piped line would go to the terminal
    ) as bar:
        task = bar.add_task(title, total=total, text="")
        yield lambda text, done=None: bar.update(task, advance=int(done is None), completed=done, text=printable(text))


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _in_cell(title: str, total: float | None) -> Iterator[Callable[..., None]]:
    """rich's bar would need ipywidgets. This one is first drawn after a moment, so quick work leaves no trace."""
    cell, count, drawn, shown = sys.modules["IPython"].display.DisplayHandle(), 0.0, time.monotonic(), False

    def advance(text: str, done: float | None = None) -> None:
        nonlocal count, drawn, shown
        count = count + 1 if done is None else done
        if time.monotonic() - drawn > 1 / REFRESHES:
            bar = f'<progress value="{count / total:.3f}"></progress>' if total else "<progress></progress>"
            page = f"{html.escape(title)} {bar} {html.escape(printable(text))}"
            (cell.update if shown else cell.display)({"text/html": page}, raw=True)
            drawn, shown = time.monotonic(), True

    try:
        yield advance
    finally:
        if shown:
            cell.update({"text/html": ""}, raw=True)
