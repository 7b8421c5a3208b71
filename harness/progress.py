"""Progress and logs, on stderr: a live line at a terminal, and a plain line now and then elsewhere."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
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


class Progress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.live = Live(self, console=console, transient=True, refresh_per_second=2, redirect_stdout=False)
        self._stage, self._unit, self._done, self._total, self._resumed_at = "", "", 0, 0, 0
        self._began = self._printed = time.monotonic()
        self._tokens, self._usd = Tally(), Tally()
        self._terminal = anyio.Lock()

    def begin(self, stage: str, total: int, unit: str, done: int = 0) -> None:
        self._stage, self._total, self._unit, self._done, self._resumed_at = stage, total, unit, done, done
        self._began = time.monotonic()
        self._print_plainly(now=True)

    def advance(self) -> None:
        self._done += 1
        self._print_plainly(now=self._done == self._total)

    def spend(self, call: CallEnded) -> None:
        self._tokens += Tally.of(call.usage.tokens if call.usage else None)
        self._usd += Tally.of(call.cost_usd)
        self._print_plainly()

    def warn(self, message: str) -> None:
        self._console.print(Text(f"warning: {printable_lines(message)}"))

    def msg(self, line: str) -> None:
        self._console.print(Text(printable_lines(line)))

    debug = info = warning = error = msg  # structlog calls these

    async def ask(self, question: str, choices: list[str]) -> str:
        if not (sys.stdin and sys.stdin.isatty() and self._console.is_terminal):
            return choices[0]
        async with self._terminal:
            self.live.stop()
            prompt = Prompt(Text(printable_lines(question)), console=self._console, choices=choices)
            try:
                while True:  # a thread blocked in input() would outlive a stop, and take the next answer
                    self._console.print(prompt.make_prompt(choices[0]), end="")
                    await anyio.wait_readable(sys.stdin.fileno())
                    typed = os.read(sys.stdin.fileno(), 4096).decode(errors="replace").strip()
                    if (answer := typed or choices[0]) in choices:
                        return answer
            finally:
                self.live.start()

    def __rich__(self) -> Text:
        parts = [f"{self._stage}: {self._done} of {self._total} {self._unit}"] if self._stage else []
        if self._tokens.known or self._tokens.missing:
            unknown = f" and {self._tokens.missing} unknown calls" if self._tokens.missing else ""
            dollars = f" (${self._usd.known:,.2f})" if self._usd.known else ""
            parts.append(f"{self._tokens.known:,} tokens{dollars}{unknown} this launch")
        if (fresh := self._done - self._resumed_at) and self._done < self._total:
            left = (time.monotonic() - self._began) / fresh * (self._total - self._done)
            parts.append(f"about {timedelta(seconds=round(left))} left")
        return Text(", ".join(parts))

    def _print_plainly(self, now: bool = False) -> None:
        if (now or time.monotonic() - self._printed > PLAIN_LINE_SECONDS) and not self._console.is_terminal:
            self._printed = time.monotonic()
            self._console.print(self)


@contextmanager
def show_progress(verbose: bool = False) -> Iterator[Progress]:
    """Also sends structlog's lines through it, unless the program has configured structlog itself."""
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
