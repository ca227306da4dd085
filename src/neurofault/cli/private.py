"""--private: a command prints only what its summaries hold, since a CI system keeps the log."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from neurofault.cli import commands, terminal
from neurofault.core.errors import InputError
from neurofault.report import published


def run(command: str, options: dict[str, Any]) -> int:
    if options.get("json"):
        raise InputError("--json prints the whole result, which can quote your data. Leave out --json or --private.")
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(io.StringIO()):
            code = commands.run(command, options | {"json": True})
    except KeyboardInterrupt:  # its notes say what was seen so far
        raise KeyboardInterrupt from None
    except (Exception, SystemExit) as error:  # a message can quote the cell or name the file that it is about
        raise InputError(
            f"There is no verdict ({type(error).__name__}), and the cause can quote your data. "
            "To see it, run the command without --private."
        ) from None
    result = published.published(json.loads(printed.getvalue()))
    terminal.say(published.lines(result))
    return code
