"""The entry point: exit codes, and errors as one message."""

import logging
import sys
from collections.abc import Sequence

from neurofault.base.errors import InputError
from neurofault.cli import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    log = logging.getLogger("neurofault")
    was_disabled, log.disabled = log.disabled, True  # a result's notes are printed with it
    try:
        options = vars(parser.build().parse_args(arguments or ["--help"]))
        from neurofault.cli import commands

        return commands.run(options.pop("command"), options)
    except InputError as error:
        return _stop(f"Error: {error}", 2)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        return _stop(f"Error: {error.strerror or error}{where}. Put that right, and run the same command again.", 2)
    except KeyboardInterrupt:
        return _stop("Stopped. With --out, the same command goes on from here.", 130)
    finally:
        log.disabled = was_disabled


def _stop(message: str, code: int) -> int:
    from neurofault.cli import terminal

    terminal.say([message], "red", error=True)
    return code
