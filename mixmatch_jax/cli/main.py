"""The `mixmatch-jax` program."""

import gc
import importlib
import io
import json
import logging
import os
import re
import sys
from collections.abc import Sequence

from absl import flags

from mixmatch_jax.cli.help_text import command_help
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime.allocator import request_huge_pages
from mixmatch_jax.runtime.termination import exit_on_sigterm

COMMANDS = {
    "fit": "Make a classifier from a table with few labels, or with class names alone.",
    "label": "Label a table's rows in the browser, while a classifier learns from them.",
    "suggest": "Choose the rows of a table that are most worth labelling next.",
    "predict": "Classify a sentence with its pictures, or every row of a table.",
    "serve": "Answer requests for predictions over HTTP.",
    "evaluate": "Score a model on a labelled table, or on a store from `prepare`.",
    "embed": "Write a feature vector for each row of a table.",
    "demo": "Show what MixMatch gains from unlabelled rows, on a generated table.",
    "prepare": "Encode a table or a published corpus into a store, the folder that `train` reads.",
    "convert": "Convert PyTorch weights to a model folder, or back.",
    "pretrain": "Pre-train a model on generated data, or on unlabelled sentences and pictures.",
    "train": "Train or fine-tune a network on a store's labelled and unlabelled examples.",
    "study": "Compare methods over label fractions and seeds, with confidence intervals.",
    "finetune_gpt2": "Fine-tune GPT-2 on sentences, and report its perplexity.",
    "interpolate": "Decode the points between two sentences in GPT-2's latent space.",
}
_BROKEN_PIPE_STATUS = 141  # 128 + SIGPIPE, a signal that Windows lacks
_FOR_STORES = ("array_record", "tensorflow_datasets")
_HELP_FLAGS = {"-h", "--help", "-help", "--helpshort", "--helpfull"}
_MISSING_FLAG = re.compile(r"Flag (--\w+) must have a value other than None")  # absl's wording


def main() -> None:
    # Huge pages and UTF-8 mode take effect only when a process starts, so the program restarts
    # itself. In UTF-8 mode the locale has no effect on file names or text. Windows cannot replace a
    # process, and its file names do not depend on the locale.
    if sys.platform != "win32" and (request_huge_pages() or os.getenv("PYTHONUTF8") != "1"):
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    exit_on_sigterm()
    gc.disable()  # until the command is imported
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Runs a command, and returns the exit status. A user's mistake is one line on stderr."""
    _configure_logging()
    try:
        _dispatch(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader of the output, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
        return _BROKEN_PIPE_STATUS
    except Exception as error:
        if not (message := _explanation(error)):
            raise
        print("Error:", *message.split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        return getattr(interrupt, "exit_status", 130)
    return 0


def _explanation(error: Exception) -> str | None:
    """A message for an error that the user can fix, or None for a bug, which gets a traceback."""
    if isinstance(error, flags.Error) and (missing := _MISSING_FLAG.findall(str(error))):
        return f"This command needs {' and '.join(missing)}; see its --help."
    if isinstance(error, UserError | flags.Error | OSError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and str(error.name).startswith(_FOR_STORES):
        return (
            "Stores need array-record and tensorflow-datasets; install them or, on Windows, where "
            "the first is not available, run this command under WSL."
        )
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return (
            "Out of memory. In training, lower batch_size, raise optimizer.microbatches or set "
            "rematerialize; otherwise use a smaller model or a machine with more memory."
        )
    if type(error).__module__.startswith(("gcsfs.", "google.a")):
        return f"The bucket cannot be reached ({error}); check the path and your credentials."
    return None


def _dispatch(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in {*_HELP_FLAGS, "help"}:
        print("Usage: mixmatch-jax COMMAND [--flag=value ...]\n")
        print(*(f"  {name:15}{summary}" for name, summary in COMMANDS.items()), sep="\n")
        print("\n`mixmatch-jax COMMAND --help` lists a command's flags.")
        return
    name = arguments[0]
    require(name in COMMANDS, f"There is no command {name!r}; choose from {', '.join(COMMANDS)}.")
    command = importlib.import_module(f"mixmatch_jax.cli.{name}").Command
    if not gc.isenabled():
        # The libraries' objects last, and searching them for garbage would take a second in all.
        gc.freeze()
        gc.enable()
    values = flags.FlagValues()
    argv = [name, *values.read_flags_from_files(list(arguments[1:]))]
    if _HELP_FLAGS.intersection(argv):
        command.define(values, [name])
        required = [flag.name for flag in command.declared() if flag.required]
        print(command_help(name, COMMANDS[name], values, required))
        return
    _, *stray = values(command.define(values, argv))
    require(not stray, f"Unexpected argument {' '.join(stray)!r}; flags look like --name=value.")
    if (result := command.parsed(values).run()) is not None:
        print(json.dumps(result, indent=2))


def _configure_logging() -> None:
    logger = logging.getLogger("mixmatch_jax")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Orbax and TFDS report routine matters as warnings, and their failures reach us as exceptions.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
