"""The comparison of a data directory with the manifest."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from tragus.errors import InputError, require
from tragus_training.data.corpus import AUDIO_SUFFIXES, SOFA_SUFFIXES, match_pattern
from tragus_training.data.recipe import find_bundled_recipes, read_recipe
from tragus_training.evaluation.public import SUITES
from tragus_training.manifest.entries import ManifestEntry, compute_crc32, read_duration_s, read_manifest

COMMANDS = ("evaluate", "train")
_DURATION_TOLERANCE_S = 0.05  # covers the padding of a resampler or a codec


class Status(StrEnum):
    IDENTICAL = "identical"
    EQUAL_DURATION = "equal duration"  # but another checksum
    DIFFERENT = "different"
    UNREADABLE = "unreadable"
    MISSING = "missing"
    UNLISTED = "unlisted"  # read by a command, but absent from the manifest


class FileResult(NamedTuple):
    path: str  # relative to the data directory
    status: Status
    detail: str = ""

    @property
    def is_match(self) -> bool:
        return self.status in (Status.IDENTICAL, Status.EQUAL_DURATION)


def list_patterns(command: str) -> set[str]:
    """Return the paths and globs that `evaluate --public` reads, or that `train` reads with the bundled recipes."""
    if command == "evaluate":
        return {pattern for suite in SUITES for pattern in suite.patterns}
    recipes = map(read_recipe, find_bundled_recipes())
    return {pattern for recipe in recipes for pattern in (*recipe.train.patterns, *recipe.valid.patterns)}


def find_data_files(directory: Path, patterns: set[str]) -> set[Path]:
    """Return the audio and SOFA files that match any of `patterns`, relative to `directory`."""
    matches = (match_pattern(directory, pattern, AUDIO_SUFFIXES + SOFA_SUFFIXES) for pattern in patterns)
    return {path.relative_to(directory.absolute()) for paths in matches for path in paths}


def check_directory(directory: Path, commands: Sequence[str]) -> list[FileResult]:
    """Return a result for each manifest entry of `commands`, then one for each unlisted file that they would read."""
    require(directory.is_dir(), f"{directory} is not a directory")
    patterns = {pattern for command in commands for pattern in list_patterns(command)}
    unmatched_paths = find_data_files(directory, patterns)
    results = []
    for entry in read_manifest(commands):
        candidates = [Path(entry.path)]
        if entry.path not in patterns:  # a recipe that names a file exactly accepts no other audio format
            candidates += map(Path(entry.path).with_suffix, AUDIO_SUFFIXES)
        if path := next((path for path in candidates if path in unmatched_paths), None):
            unmatched_paths.remove(path)
            results.append(_compare_file(directory, path, entry))
        else:
            origin = filter(None, (entry.corpus, entry.original_name, entry.url))
            results.append(FileResult(entry.path, Status.MISSING, ", ".join(origin)))
    return results + [FileResult(str(path), Status.UNLISTED) for path in sorted(unmatched_paths)]


def _compare_file(directory: Path, path: Path, entry: ManifestEntry) -> FileResult:
    try:
        if compute_crc32(directory / path) == entry.crc32:
            return FileResult(str(path), Status.IDENTICAL)
        duration_s = read_duration_s(directory / path)
    except (InputError, OSError) as error:
        return FileResult(str(path), Status.UNREADABLE, str(error))
    if abs(duration_s - float(entry.duration_s)) <= _DURATION_TOLERANCE_S:
        return FileResult(str(path), Status.EQUAL_DURATION)
    return FileResult(str(path), Status.DIFFERENT, f"{duration_s:.3f} s, expected {entry.duration_s} s")
