"""Prints the first answers of a diagnosis while the rest of the work goes on."""

import sys
from contextlib import redirect_stdout

from neurofault.api.findings import finding_lines
from neurofault.cli import terminal
from neurofault.core import Finding


class EarlyAnswers:
    """It writes to the standard output of the time when it was made. `printed` has its lines."""

    def __init__(self) -> None:
        self.printed: list[str] = []
        self._findings = 0
        self._stdout = sys.stdout

    def __call__(self, answer: str | Finding) -> None:
        lines = [answer] if isinstance(answer, str) else self._numbered(answer)
        with redirect_stdout(self._stdout):
            terminal.say(lines, "" if self.printed else "bold")
        self.printed += lines

    def _numbered(self, finding: Finding) -> list[str]:
        self._findings += 1
        return finding_lines(self._findings, finding)
