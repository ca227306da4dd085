"""The entry point: exit codes, and errors as one message. Code 1 is the gate's alone, so nothing may escape."""

import errno
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

from neurofault.cli import parser
from neurofault.core.errors import InputError

# How torch, C++ and NumPy say it, in exceptions of no class of their own.
NO_MEMORY = re.compile(
    "can't allocate memory|not enough memory|out of memory|bad_alloc|size calculation overflowed|array is too big"
    "|Maximum allowed (dimension|size) exceeded|Overflow when unpacking long|integer multiplication overflow"
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    log = logging.getLogger("neurofault")
    was_disabled = log.disabled
    log.disabled = True  # a result's notes are printed with it
    options = None
    try:
        _allow_any_character()
        options = vars(parser.build().parse_args(arguments or ["--help"]))
        from neurofault.cli import commands, private

        run = private.run if options.pop("private", False) else commands.run
        code = run(options.pop("command"), options)
        print(end="", flush=True)  # a closed pipe or a full disk shows only now
        return code
    except KeyboardInterrupt as stop:
        seen = getattr(stop, "__notes__", [])
        return _stop([*seen, "Stopped. With --out, the same command without --force goes on from here."], 130)
    except BaseException as error:
        if isinstance(error, SystemExit) and options is None:  # --help and --version
            raise
        return _stop(_explained(error), 2)
    finally:
        log.disabled = was_disabled
        _settle()


def _allow_any_character() -> None:
    """On Windows, a pipe or a file has the locale's encoding, which lacks most characters. They become escapes."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _explained(error: BaseException) -> list[str]:
    if isinstance(error, InputError):
        return [f"Error: {error}"]
    # rich answers a closed pipe by exiting with code 1.
    origin = error.__context__ if isinstance(error, SystemExit) else error
    if isinstance(origin, BrokenPipeError):
        return ["Error: The output went to a pipe that was closed before it was all read. Send it to a file instead."]
    if isinstance(error, SystemExit):
        return [f"Error: The code of the model or of your own method called exit({error.code!r}). Remove that call."]
    if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
        size = re.search(r"allocate ([\d.]+ \w+)", str(error))
        when = f" when {size[1]} were asked for" if size else ""
        return [
            f"Error: Memory ran out{when}. Lower the option that needs so "
            "much, such as --batch-size or --particles, or use a machine with more."
        ]
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        cure = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        return [f"Error: {error.strerror or error}{where}. {cure}, and run the command again."]
    return [
        *"".join(traceback.format_exception(error)).splitlines(),
        "Error: This is a bug in neurofault, and no verdict on the model. Please report it, with the traceback above.",
    ]


def _stop(lines: list[str], code: int) -> int:
    from neurofault.cli import terminal

    with suppress(OSError, SystemExit):  # standard error may be closed too
        terminal.say(lines, "red", error=True)
    return code


def _settle() -> None:
    """Drops output that cannot be written. Python would try again at exit, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
