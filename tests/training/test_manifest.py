"""The bundled data manifest, and `tragus data`."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.heads import make_fibonacci_grid, write_sofa
from tragus_training.manifest import entries
from tragus_training.manifest.check import COMMANDS, find_data_files, list_patterns

SAMPLE_RATE = 16_000
SPEECH = "speech/test/a/1.flac"
NOISE = "noise/train/city.flac"  # the bundled recipes name it with its suffix
SOFA = "heads/kemar/mit_normal_pinna.sofa"


def write_noise(path, duration_s=1, sample_rate=SAMPLE_RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, duration_s * sample_rate), sample_rate)


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """A directory of three files, with a manifest that matches it."""
    directory = tmp_path / "data"
    write_noise(directory / SPEECH)
    write_noise(directory / NOISE)
    write_sofa(directory / SOFA, make_fibonacci_grid(20))
    rows = []
    for path, used_by in ((SPEECH, "evaluate"), (NOISE, "train"), (SOFA, "evaluate train")):
        measured = f"{entries.read_duration_s(directory / path):.3f}", entries.compute_crc32(directory / path)
        rows.append(entries.ManifestEntry(path, used_by, "Corpus", "page", "name", "", "CC0", *measured))
    monkeypatch.setattr(entries, "MANIFEST_PATH", tmp_path / "manifest.csv")
    with entries.MANIFEST_PATH.open("w") as file:
        entries.write_manifest(rows, file)
    return directory


@pytest.mark.parametrize("command", COMMANDS)
def test_bundled_manifest_matches_every_pattern_and_lists_no_unused_file(command, tmp_path):
    paths = {Path(entry.path) for entry in entries.read_manifest([command])}
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    matches = {pattern: find_data_files(tmp_path, {pattern}) for pattern in list_patterns(command)}
    assert [pattern for pattern, matched_paths in matches.items() if not matched_paths] == []
    assert set().union(*matches.values()) == paths


def test_printed_manifest_gives_provenance_of_every_evaluation_file(run_cli):
    status, output, _ = run_cli("data", "--only", "evaluate")
    rows = list(csv.DictReader(io.StringIO(output)))
    assert status == 0
    assert len({Path(row["path"]).parent for row in rows if row["path"].startswith("speech/test/")}) == 23
    assert all(row["corpus"] and row["url"] and row["license"] and float(row["duration_s"]) > 0 for row in rows)


def test_identical_directory_passes_by_relative_path(data_directory, run_cli, monkeypatch):
    write_noise(data_directory / "noise/test/unused.flac")
    monkeypatch.chdir(data_directory / "noise")
    assert run_cli("data", "..") == (0, "3 identical\n", "")


def test_other_format_and_sample_rate_pass(data_directory, run_cli):
    (data_directory / SPEECH).unlink()
    write_noise((data_directory / SPEECH).with_suffix(".wav"), sample_rate=48_000)
    assert run_cli("data", data_directory) == (0, "2 identical, 1 equal duration\n", "")


def test_missing_different_and_unlisted_files_are_reported(data_directory, run_cli):
    write_noise(data_directory / SPEECH, duration_s=2)
    (data_directory / NOISE).rename((data_directory / NOISE).with_suffix(".wav"))
    status, output, _ = run_cli("data", data_directory)
    assert status == 1
    assert output.splitlines() == [
        f"different: {SPEECH} (2.000 s, expected 1.000 s)",
        f"missing: {NOISE} (Corpus, name, page)",
        "unlisted: noise/train/city.wav",
        "1 identical, 1 different, 1 missing, 1 unlisted",
    ]


def test_corrupt_files_and_broken_links_are_reported_as_unreadable(data_directory, run_cli):
    (data_directory / SOFA).write_text("corrupt")
    (data_directory / NOISE).write_text("corrupt")
    (data_directory / SPEECH).unlink()
    (data_directory / SPEECH).symlink_to("absent")
    status, output, _ = run_cli("data", data_directory)
    assert (status, output.splitlines()[-1]) == (1, "3 unreadable")


def test_only_option_ignores_files_of_the_other_command(data_directory, run_cli):
    (data_directory / NOISE).unlink()
    assert run_cli("data", data_directory, "--only", "evaluate") == (0, "2 identical\n", "")


def test_nonexistent_directory_is_an_input_error(run_expecting_input_error, tmp_path):
    assert "is not a directory" in run_expecting_input_error("data", tmp_path / "absent")
