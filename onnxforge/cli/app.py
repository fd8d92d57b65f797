"""Gathers the commands, and turns their failures into a message and an exit status."""

import gc
import os
import sys
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Annotated

import typer

from onnxforge import __version__, progress
from onnxforge.cli import console, options
from onnxforge.cli.bar import progress_bar
from onnxforge.cli.help_pages import GroupedCommands, GroupedFlags
from onnxforge.errors import ForgeError, os_cause
from onnxforge.system.interrupts import termination_as_interrupt

# Each command's module and function. `help_pages.py` gives it a place on the help page.
_COMMANDS = {
    "build": ("build", "build"),
    "list": ("listing", "list_recipes"),
    "test": ("test", "test"),
    "validate": ("validate", "validate"),
    "fix": ("fix", "fix"),
    "explain": ("explain", "explain"),
    "break": ("faults", "break_model"),
    "strip-weights": ("weights", "strip_weights"),
    "restore-weights": ("weights", "restore_weights"),
    "sparsify": ("weights", "sparsify"),
    "pack": ("bundle", "pack"),
    "unpack": ("bundle", "unpack"),
    "reduce": ("reduce", "reduce"),
    "fuzz": ("fuzz", "fuzz"),
    "extract": ("extract", "extract"),
    "show": ("show", "show"),
    "diff": ("diff", "diff"),
}

# A CI job that runs out of time gets SIGTERM, and still wants the results so far.
_STOP_POLITELY = ("test", "reduce", "fuzz", "fix", "extract")

_CLOSED_PIPE_STATUS = 141  # What a shell reports for a process that SIGPIPE ended.
_OBJECTS_BETWEEN_COLLECTIONS = 120_000  # More than the imports and a usual model make.
# These hold one model's graph until they exit, so a search for cycles would only delay that.
_WITHOUT_COLLECTIONS = frozenset({"strip-weights", "restore-weights", "sparsify"})


def _print_version(wanted: bool) -> None:
    if wanted:
        console.document(f"onnxforge {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Make ONNX models to test with, and test runtimes with them.

    Exit status: 0 for done or yes, 1 for no, 2 if the job could not be tried.

    Example: onnxforge build 'weights/*' -o models
    """


def make_app(first_argument: str = "") -> typer.Typer:
    """Return the application. If a command is named, only that one is loaded."""
    app = typer.Typer(
        cls=GroupedCommands,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Its boxes cut flags short in a narrow terminal.
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in [first_argument] if first_argument in _COMMANDS else _COMMANDS:
        module, function = _COMMANDS[name]
        command = getattr(import_module(f"onnxforge.cli.{module}"), function)
        # Left to itself, the list of commands would cut each summary off at the end of the line.
        summary = (command.__doc__ or "").partition("\n")[0]
        app.command(name, cls=GroupedFlags, short_help=summary)(command)
    return app


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    command = arguments[0] if arguments else ""
    with termination_as_interrupt() if command in _STOP_POLITELY else nullcontext():
        return _run(make_app(command), arguments)


def _run(app: typer.Typer, arguments: list[str]) -> int:
    try:
        with progress.shown_by(progress_bar):
            app(options.with_optional_values(arguments), prog_name="onnxforge")
    except SystemExit as stop:
        # Typer turns Ctrl-C into an exit. A command may have noted what is left.
        if isinstance(cause := getattr(stop.__context__, "__cause__", None), KeyboardInterrupt):
            with suppress(ForgeError, BrokenPipeError):
                console.info(" ".join(["Stopped.", *getattr(cause, "__notes__", ())]))
        closed_pipe = isinstance(stop.__context__, BrokenPipeError)
        return _CLOSED_PIPE_STATUS if closed_pipe else int(stop.code or 0)
    except ForgeError as failure:
        return _fail(str(failure), failure.exit_status)
    except OSError as failure:
        # Even asking whether a path exists fails under a folder that we may not enter.
        place = "" if failure.filename is None else f"{failure.filename}: "
        return _fail(f"{place}{os_cause(failure)}", ForgeError.exit_status)
    except MemoryError:
        return _fail("out of memory", ForgeError.exit_status)
    finally:
        console.set_quiet(False)
    return 0


def _fail(message: str, status: int) -> int:
    # If standard error cannot be written either, the exit status is all that is left to say it.
    with suppress(ForgeError, BrokenPipeError):
        console.error(message)
    return status


def _replace_closed_streams() -> None:
    """A daemon or `>&-` may start us without a stream, for which Python then has None."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def main() -> None:
    """Run the command line of this process."""
    _replace_closed_streams()
    # numpy's matrix library starts a thread for each core on import, and no command needs them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The imports make many objects and no garbage, so searching them for cycles only takes time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if _WITHOUT_COLLECTIONS.intersection(sys.argv[1:2]):
        gc.disable()
    try:
        status = run(sys.argv[1:])
    except Exception as defect:
        # Python would exit with 1, which a script takes for the answer no.
        sys.excepthook(type(defect), defect, defect.__traceback__)
        status = ForgeError.exit_status
    try:
        sys.stdout.flush()
    except OSError:
        # This was reported already, and Python would report it again as it shuts down.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # Spares the interpreter a last search for cycles among objects that all go anyway.
    sys.exit(status)
