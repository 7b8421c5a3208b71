"""The progress display on stderr: a live line at a terminal, and an occasional plain line elsewhere."""

import logging
import os
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import anyio
import structlog
from rich.console import Console
from rich.live import Live
from rich.prompt import Prompt
from rich.text import Text

from harness.ledger.run_events import CallEnded
from harness.ledger.tally import Tally
from harness.text import printable_lines

PLAIN_LINE_SECONDS = 10.0


@dataclass
class _Projection:
    """Projects a stage's total of tokens or dollars from its finished units."""

    under_way: dict[Hashable, float] = field(default_factory=dict)
    finished: float = 0.0
    finished_units: int = 0

    def add(self, unit: Hashable, amount: float) -> None:
        self.under_way[unit] = self.under_way.get(unit, 0.0) + amount

    def finish(self, unit: Hashable) -> None:
        if unit in self.under_way:
            self.finished += self.under_way.pop(unit)
            self.finished_units += 1

    def total(self, units_left: int) -> float:
        """Cheap units finish first, so those under way that have already passed the mean count towards it."""
        if not self.finished_units:
            return 0.0
        # The display reads this from another thread, so the amounts are copied in one step.
        amounts = list(self.under_way.values())
        dearer = [amount for amount in amounts if amount > self.finished / self.finished_units]
        mean = (self.finished + sum(dearer)) / (self.finished_units + len(dearer))
        return self.finished + sum(dearer) + mean * (units_left - len(dearer))


class Progress:
    """Shows how far the current stage has come and what it has spent, along with warnings and questions."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self.live = Live(self, console=console, transient=True, refresh_per_second=2, redirect_stdout=False)
        self._stage = ""
        self._unit = ""
        self._total = 0
        self._done = 0
        self._done_at_start = 0
        self._began = time.monotonic()
        self._printed = self._began
        self._tokens = Tally()
        self._usd = Tally()
        self._projected_tokens = _Projection()
        self._projected_usd = _Projection()
        self._terminal = anyio.Lock()

    def begin(self, stage: str, total: int, unit: str, done: int = 0) -> None:
        """Start a stage of `total` units, of which an earlier launch has finished `done`."""
        self._stage = stage
        self._unit = unit
        self._total = total
        self._done = done
        self._done_at_start = done
        self._began = time.monotonic()
        self._projected_tokens = _Projection()
        self._projected_usd = _Projection()
        self._print_plainly(now=True)

    def advance(self, unit: Hashable = None) -> None:
        """Count a unit as done. If it has spent anything, `unit` is the name under which it did."""
        self._projected_tokens.finish(unit)
        self._projected_usd.finish(unit)
        self._done += 1
        self._print_plainly(now=self._done == self._total)

    def spend(self, call: CallEnded, unit: Hashable) -> None:
        """Add the tokens and cost of a model call, made for the unit of this name, to the totals."""
        tokens = Tally.of(call.usage.tokens if call.usage else None)
        usd = Tally.of(call.cost_usd)
        self._tokens += tokens
        self._usd += usd
        self._projected_tokens.add(unit, tokens.known)
        self._projected_usd.add(unit, usd.known)
        self._print_plainly()

    def warn(self, message: str) -> None:
        self._console.print(Text(f"warning: {printable_lines(message)}"))

    def msg(self, line: str) -> None:
        self._console.print(Text(printable_lines(line)))

    debug = info = warning = error = msg  # These make it a logger for structlog.

    async def ask(self, question: str, choices: list[str]) -> str:
        """Ask the user to pick one of `choices`. The first is the default, and is taken if there is no terminal."""
        if not (sys.stdin and sys.stdin.isatty() and self._console.is_terminal):
            return choices[0]
        async with self._terminal:
            self.live.stop()
            prompt = Prompt(Text(printable_lines(question)), console=self._console, choices=choices)
            try:
                # A thread blocked in input() could not be cancelled, and would take the next answer.
                while True:
                    self._console.print(prompt.make_prompt(choices[0]), end="")
                    await anyio.wait_readable(sys.stdin.fileno())
                    typed = os.read(sys.stdin.fileno(), 4096).decode(errors="replace").strip()
                    answer = typed or choices[0]
                    if answer in choices:
                        return answer
            finally:
                self.live.start()

    def __rich__(self) -> Text:
        parts = [f"{self._stage}: {self._done} of {self._total} {self._unit}"] if self._stage else []
        if self._tokens.known or self._tokens.missing:
            unknown = f" and {self._tokens.missing} unknown calls" if self._tokens.missing else ""
            dollars = f" (${self._usd.known:,.2f})" if self._usd.known else ""
            parts.append(f"{self._tokens.known:,} tokens{dollars}{unknown} this launch")
        if projected := self._projected_total():
            parts.append(projected)
        newly_done = self._done - self._done_at_start
        if newly_done and self._done < self._total:
            left = (time.monotonic() - self._began) / newly_done * (self._total - self._done)
            parts.append(f"about {timedelta(seconds=round(left))} left")
        return Text(", ".join(parts))

    def _projected_total(self) -> str | None:
        """Say what this launch will have spent once every unit is done, in dollars if calls have a price."""
        left = self._total - self._done
        if usd := self._projected_usd.total(left):
            amount, unknown = f"${usd:,.2f}", self._usd.missing
        elif tokens := self._projected_tokens.total(left):
            amount, unknown = f"{tokens:,.0f} tokens", self._tokens.missing
        else:
            return None
        return f"projected total {amount}{' or more' if unknown else ''}" if left else None

    def _print_plainly(self, now: bool = False) -> None:
        """Print the status as an ordinary line, if there is no terminal and a line is due."""
        if (now or time.monotonic() - self._printed > PLAIN_LINE_SECONDS) and not self._console.is_terminal:
            self._printed = time.monotonic()
            self._console.print(self)


@contextmanager
def show_progress(verbose: bool = False) -> Iterator[Progress]:
    """Open the display. It also shows structlog's lines, unless the calling program has configured structlog."""
    progress = Progress(Console(stderr=True, soft_wrap=True, highlight=False))
    configure_logging = not structlog.is_configured()
    if configure_logging:
        structlog.configure(
            processors=[structlog.processors.add_log_level, structlog.dev.ConsoleRenderer(colors=False)],
            wrapper_class=structlog.make_filtering_bound_logger(logging.INFO if verbose else logging.WARNING),
            logger_factory=lambda *_: progress,
        )
    try:
        with progress.live:
            yield progress
    finally:
        if configure_logging:
            structlog.reset_defaults()
