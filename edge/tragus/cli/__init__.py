"""The `tragus` command: process setup, dispatch, and the mapping of exceptions to exit statuses."""

import gc
import logging
import os
import signal
import sys
from argparse import Namespace
from importlib import import_module

from tragus._support.logs import EscapingFormatter
from tragus.cli import streams
from tragus.cli.parser import parse_arguments
from tragus.errors import InputError, InstallationError

_EXIT_SUCCESS = 0
_EXIT_FAILURE = 1
_EXIT_INPUT_ERROR = 2

_EXTRA_BY_MODULE = {
    "alsaaudio": "alsa",
    "matplotlib": "plot",
    **dict.fromkeys(("h5py", "keras", "scipy", "sofar", "tensorflow", "threadpoolctl", "tqdm"), "train"),
}
_FILE_OUTPUT_OPTIONS = ("out", "plot", "audio_path", "weights", "export", "output_directory", "recipe")
_PATH_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)


def main(arguments: list[str] | None = None) -> int:
    """Run a command line and return its exit status. Every failure that is not a bug prints one line."""
    streams.prepare_streams()
    _configure_logging()
    _install_signal_handlers()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads: idle BLAS threads spin
    try:
        options = _parse_process_arguments() if arguments is None else parse_arguments(arguments)
        if any(getattr(options, name, None) for name in _FILE_OUTPUT_OPTIONS):
            streams.ignore_broken_stdout()
        module_name, _, function_name = options.command.rpartition(".")
        status = getattr(import_module(module_name), function_name)(options) or _EXIT_SUCCESS
        sys.stdout.flush()
    except InputError as error:
        return _report_failure(_EXIT_INPUT_ERROR, str(error))
    except InstallationError as error:
        return _report_failure(_EXIT_FAILURE, str(error))
    except ModuleNotFoundError as error:
        extra = _EXTRA_BY_MODULE.get(str(error.name).partition(".")[0])
        if extra is None:
            raise
        hint = f"pip install '.[{extra}]' in Tragus's checkout, or 'WHEEL[{extra}]'"
        return _report_failure(_EXIT_INPUT_ERROR, f"this needs an extra: {hint}")
    except BrokenPipeError:  # the reader has finished, as `head` does
        return _EXIT_SUCCESS
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        return _report_failure(_EXIT_INPUT_ERROR if isinstance(error, _PATH_ERRORS) else _EXIT_FAILURE, cause)
    except MemoryError:
        return _report_failure(_EXIT_FAILURE, "this machine ran out of memory")
    except KeyboardInterrupt:
        return _report_failure(_EXIT_FAILURE, "interrupted")
    finally:
        streams.flush_or_discard()
    return status


def _parse_process_arguments() -> Namespace:
    """Parse `sys.argv`. That imports the command's modules, whose objects the garbage collector need never scan."""
    gc.disable()
    options = parse_arguments(sys.argv[1:])
    gc.freeze()
    gc.enable()
    return options


def _report_failure(status: int, message: str) -> int:
    streams.print_to_stderr(f"tragus: {message}")
    return status


def _configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(EscapingFormatter("tragus: %(message)s"))
    for package in ("tragus", "tragus_training", "tragus_convert"):
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.INFO)


def _install_signal_handlers() -> None:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, so that temporary files, workers and sockets are removed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, _handle_hangup)


def _handle_hangup(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the shell sends a second one, which would interrupt the cleanup
    raise KeyboardInterrupt
