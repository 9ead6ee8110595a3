"""Atomic writes, directory locks, and paths in messages."""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tragus.errors import require

_MAX_TEMPORARY_SUFFIX_LENGTH = 60  # keeps a temporary name within the file system's limit
# C0 and C1 controls except the newline, bidirectional overrides, and the two characters that XML forbids.
_CONTROL_CHARACTER = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def check_writable(path: Path) -> None:
    """Raise InputError unless `path` can be written. Call it before long work."""
    name = format_path(path)
    require(not path.is_dir(), f"{name} is a directory; name a file to write")
    require(path.is_file() or not path.exists(), f"{name} is a device, a pipe or a socket; name a file to write")
    is_parent_writable = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    require(is_parent_writable, f"cannot write {name}: its directory does not exist or is read-only")


def check_distinct(outputs: Iterable[Path | str | None], inputs: Iterable[Path | str | None] = ()) -> None:
    """Reject an output that is the same file as an input or another output. None stands for an unset option."""
    used = {
        _get_file_id(path): f"the input {format_path(path)}" for path in filter(None, inputs) if Path(path).exists()
    }
    for path in filter(None, outputs):
        file_id = _get_file_id(path)
        name = format_path(path)
        require(file_id not in used, f"writing {name} would replace {used.get(file_id)}; choose another output name")
        used[file_id] = f"the other output {name}"


def _get_file_id(path: Path | str) -> tuple[object, ...]:
    """Return the device and inode, or for a file that does not exist its parent's id and its name."""
    real_path = Path(os.path.realpath(path))
    if not real_path.exists():
        return *_get_file_id(real_path.parent), real_path.name
    status = real_path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same extension, which replaces `path` unless the block raises."""
    check_writable(path)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name[-_MAX_TEMPORARY_SUFFIX_LENGTH:]}")
    try:
        yield temporary_path
        sync_path(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):  # such as a full disk
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to the disk."""
    with _open_descriptor(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def lock_directory(directory: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive advisory lock. Unless `blocking`, raise BlockingIOError if it is already held."""
    with _open_descriptor(directory) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@contextmanager
def _open_descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def format_path(path: Path | str) -> str:
    """Return `path`, which can hold any bytes, as one line that is safe for a terminal and for XML."""
    return escape_control_characters(os.fsencode(path).decode(errors="replace")).replace("\n", r"\n")


def escape_control_characters(text: str) -> str:
    """Replace each control character except the newline with its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
