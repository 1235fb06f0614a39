"""Parse the command line, run the command, and turn what users can fix into a message."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence

from histomark.cli.commands import COMMANDS
from histomark.errors import HistomarkError
from histomark.storage import is_disk_full

DESCRIPTION = "Whole slide images and a lab's spreadsheet in; a validated model, maps and a report out."


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    options = vars(_parser(arguments).parse_args(arguments or ["--help"]))
    if options.pop("version", False):
        from importlib.metadata import version

        print(f"histomark {version('histomark')}")
        return 0
    _show_notes()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot show must not end a study
    try:
        COMMANDS[options.pop("command")].run(**options)
    except HistomarkError as error:
        return _fail(str(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        cure = "Finished work is kept: free some space and run this again."
        return _fail(f"The disk is full. {cure}" if is_disk_full(error) else str(error))
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: the same command goes on from there.", file=sys.stderr)
        return 130
    return 0


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("histomark", description=DESCRIPTION, epilog="For research use only.")
    parser.add_argument("--version", action="store_true", help="show the version")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required="--version" not in arguments)
    for name, command in COMMANDS.items():
        own = choices.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        # Options come from the settings, which are slow to import: only the command asked for pays.
        if name in arguments[:1]:
            command.declare(own)
    return parser


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from histomark.progress import console

        is_warning = record.levelno >= logging.WARNING
        console.print("Warning: " * is_warning + record.getMessage(), style="yellow" if is_warning else None)


def _show_notes() -> None:
    log = logging.getLogger("histomark")
    log.handlers, log.propagate = [_Notes()], False
    # Under torchrun, one process speaks for all.
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def _fail(message: str) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return 1
