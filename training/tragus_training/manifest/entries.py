"""The manifest's format, and the properties of a data file that it records."""

import csv
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TextIO

import soundfile

from tragus.errors import InputError
from tragus_training.acoustics.sofa import read_response_duration_s
from tragus_training.data.corpus import SOFA_SUFFIXES

MANIFEST_PATH = Path(__file__).with_name("manifest.csv")


class ManifestEntry(NamedTuple):
    """One row of the manifest. An unknown value is an empty string."""

    path: str  # relative to the data directory
    used_by: str  # command names, separated by spaces
    corpus: str
    url: str
    original_name: str
    author: str
    license: str
    duration_s: str  # of the audio, or of one impulse response
    crc32: str


def read_manifest(commands: Iterable[str]) -> list[ManifestEntry]:
    """Return the entries of the files that any of `commands` reads."""
    selected = set(commands)
    with MANIFEST_PATH.open(encoding="utf-8", newline="") as file:
        entries = [ManifestEntry(**row) for row in csv.DictReader(file)]
    return [entry for entry in entries if selected.intersection(entry.used_by.split())]


def write_manifest(entries: Iterable[ManifestEntry], file: TextIO) -> None:
    csv.writer(file, lineterminator="\n").writerows([ManifestEntry._fields, *entries])


def read_duration_s(path: Path) -> float:
    """Return the duration of an audio file, or of one impulse response of a SOFA file."""
    if path.suffix.lower() in SOFA_SUFFIXES:
        return read_response_duration_s(path)
    try:
        return soundfile.info(path).duration
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path} is not audio: {error.error_string}") from error


def compute_crc32(path: Path) -> str:
    return f"{zlib.crc32(path.read_bytes()):08x}"
