"""Expansion of command-line paths to audio files and recorded runs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tragus._support.files import format_path
from tragus.errors import require
from tragus.service.runs.layout import is_run

STANDARD_INPUT = Path("-")

# Unsupported formats are included, so that they are reported instead of skipped.
_AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".bwf", ".rf64", ".bw64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".flac", ".mp3"),
    *(".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".mka", ".wma", ".amr", ".raw", ".pcm"),
)


def find_inputs(paths: Sequence[Path]) -> list[Path]:
    """Expand directories recursively. The only directories in the result are recorded runs."""
    require(paths.count(STANDARD_INPUT) <= 1, "standard input can be read only once")
    inputs = []
    for path in paths:
        require(path == STANDARD_INPUT or path.exists(), f"{format_path(path)} does not exist")
        found = list(_walk_directory(path, set())) if is_directory(path) else [path]
        require(bool(found), f"{format_path(path)} holds no audio files and no recorded run")
        inputs += found
    return inputs


def is_directory(path: Path) -> bool:
    return path != STANDARD_INPUT and path.is_dir()


def _walk_directory(directory: Path, visited: set[Path]) -> Iterator[Path]:
    if directory.resolve() in visited:  # a symbolic link can form a cycle
        return
    visited.add(directory.resolve())
    if is_run(directory):
        yield directory
        return
    for path in sorted(directory.iterdir(), key=_make_natural_sort_key):
        if path.name.startswith("."):  # temporary files, and macOS's ._ files
            continue
        if path.is_dir():
            yield from _walk_directory(path, visited)
        elif path.suffix.lower() in _AUDIO_SUFFIXES:
            yield path


def _make_natural_sort_key(path: Path) -> str:
    """Pad the numbers, so that take2 sorts before take10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
