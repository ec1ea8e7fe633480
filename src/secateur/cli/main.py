"""The `secateur` entry point: command registration, exit statuses and error handling."""

import atexit
import gc
import io
import shlex
import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from secateur.cli.console import print_message
from secateur.cli.messages import Invocation, replace_parameters, show_library_messages
from secateur.utils.errors import InputError

DEBUG_FLAG = "--debug"
EXIT_USER_ERROR = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT
GC_THRESHOLD = 50_000  # allocations between young collections

# A command's module is imported only when that command runs, so its summary is defined here.
COMMANDS = {
    "demo": "Prune a network and train a sparse RBM, on built-in data.",
    "fit": "Fit a small network to a table, and compare it with baseline models.",
    "select": "Rank a table's columns, and select the informative ones.",
    "predict": "Apply a saved model to a table.",
    "evaluate": "Score a saved model on later labelled data, and measure drift.",
    "resize": "Select another size of a saved model, without retraining.",
    "export": "Write a saved model as ONNX, C or SQL.",
    "rbm": "Train a sparse restricted Boltzmann machine.",
    "prune": "Prune or shrink a Hugging Face model.",
}
EXPERIMENTS = {
    "obd": "Optimal Brain Damage, on two Gaussians or a two-class table.",
    "rbm": "RBMs with no penalty, L2 and L1, on letters.",
}


def _format_default(value: object) -> str | None:
    """Return an option's default for `--help`, or None if it is only the option's absence."""
    return None if value is None or value is False or value == () else str(value)


app = App(
    name="secateur",
    help="Make neural networks small enough to read.",
    help_epilogue=f"With {DEBUG_FLAG}, any command prints debug messages and tracebacks.",
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=_format_default),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for name, summary in COMMANDS.items():
    app.command(f"secateur.cli.commands.{name}:{name}", name=name, help=summary)
reproduce = App(name="reproduce", help="Rerun an article's experiments.")
for name, summary in EXPERIMENTS.items():
    reproduce.command(
        f"secateur.cli.commands.reproduce_{name}:reproduce_{name}", name=name, help=summary
    )
app.command(reproduce)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    A usage error, `InputError` or `OSError` is printed as one line. Any other exception is a bug,
    and propagates with its traceback.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for names that the terminal cannot encode
    if arguments is None:  # the process runs only this command
        _reduce_garbage_collection()
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    debug = DEBUG_FLAG in tokens
    tokens = [token for token in tokens if token != DEBUG_FLAG]
    flags: set[str] = set()
    try:
        flags = _get_flags(tokens)
        with show_library_messages(Invocation(shlex.join(["secateur", *tokens]), flags), debug):
            app(tokens, exit_on_error=False, print_error=False)
    except KeyboardInterrupt:
        print_message("Stopped.")
        return EXIT_INTERRUPTED
    except (CycloptsError, InputError, OSError) as error:
        if debug:
            traceback.print_exc()
        print_message(replace_parameters(str(error), flags))
        return EXIT_USER_ERROR
    return 0


def _reduce_garbage_collection() -> None:
    """Avoid scanning the imported modules repeatedly and at exit: a quarter of start-up time."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    if "torch" not in sys.modules:  # its extensions print a warning for each uncollected object
        gc.freeze()


def _get_flags(tokens: Sequence[str]) -> set[str]:
    """Return the flags of the command that `tokens` invoke."""
    command_names, apps, _ = app.parse_commands(tokens)
    if apps[-1].default_command is None or command_names[-1].startswith("-"):  # such as --help
        return set()
    arguments = apps[-1].assemble_argument_collection(parse_docstring=False)
    return {name for argument in arguments for name in argument.names}
