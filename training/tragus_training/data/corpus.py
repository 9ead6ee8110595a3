"""Loading of the audio and SOFA files that a recipe names."""

import logging
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tragus.errors import InputError, require
from tragus.framing import SAMPLE_RATE
from tragus.models.aperture import Shape, compute_lags
from tragus_training._support.process import get_scratch_directory
from tragus_training.acoustics.array_response import ArrayResponse, simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.data.recipe import HeadGroup, Recipe
from tragus_training.learning.grid import AZIMUTHS_DEG
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.sounds.primitives import normalize_power
from tragus_training.sounds.sampler import SourceSampler

log = logging.getLogger(__name__)

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
SOFA_SUFFIXES = (".sofa",)

_FileId = tuple[int, int]  # device and inode


def load_scene_generator(recipe: Recipe, data_directory: Path, *, valid: bool) -> SceneGenerator:
    """Load the validation split if `valid`, and otherwise the training split without the validation files.

    A training group that consists only of validation heads keeps them, so that one measured head can serve both splits.
    """
    split = recipe.valid if valid else recipe.train
    held_out_ids: set[_FileId] = set()
    if not valid:
        valid_paths = find_files(data_directory, recipe.valid.patterns, AUDIO_SUFFIXES + SOFA_SUFFIXES)
        held_out_ids = set(map(_get_file_id, valid_paths))

    def exclude_held_out(paths: list[Path]) -> list[Path]:
        return [path for path in paths if _get_file_id(path) not in held_out_ids]

    signals = {}
    for key, patterns in split.audio_patterns.items():
        paths = exclude_held_out(find_files(data_directory, patterns, AUDIO_SUFFIXES))
        advice = "validation data never trains, so give [valid] a subset of them, or other files"
        require(bool(paths) or not patterns, f"[valid] names every file of train.{key}; {advice}")
        signals[key] = read_source_signals(paths)

    rng = np.random.default_rng([recipe.seed, valid])
    array_responses: list[ArrayResponse] = []
    weights: list[float] = []
    lags_by_response: dict[ArrayResponse, tuple[float, ...]] = {}
    for group in split.heads:
        if group.told_size:
            group_lags = _simulate_known_apertures(group)
            lags_by_response |= group_lags
            members = list(group_lags)
        elif group.sofa:
            paths = find_files(data_directory, group.sofa, SOFA_SUFFIXES)
            if not exclude_held_out(paths):
                log.info("%s is in both splits: validation holds out speech, noise and rooms", ", ".join(group.sofa))
            members = _load_measured_heads(group, exclude_held_out(paths) or paths, rng)
        else:
            members = [_sample_simulated_response(group, rng) for _ in range(group.count)]
        array_responses += members
        weights += [group.weight / len(members)] * len(members)

    conditions = recipe.conditions
    if split.real_boards is not None:
        conditions = replace(conditions, real_boards=split.real_boards)
    if split.size_error is not None:
        conditions = replace(conditions, size_error=split.size_error)
    sampler = SourceSampler(synthetic_speech_probability=split.synthetic_speech, **signals)
    return SceneGenerator(array_responses, weights, sampler, conditions, lags_by_response)


def find_files(directory: Path, patterns: Iterable[str | Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Concatenate the matches of `patterns`, keeping duplicates. A pattern without a match is an error."""
    paths: list[Path] = []
    for pattern in patterns:
        matches = match_pattern(directory, pattern, suffixes)
        require(bool(matches), f"no {', '.join(suffixes)} file at {directory / pattern}")
        paths += matches
    return paths


def match_pattern(directory: Path, pattern: str | Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the sorted files with one of `suffixes` at or under `pattern`: a file, a directory or a glob."""
    target = (directory / pattern).absolute()
    roots = [target] if target.exists() else Path(target.anchor).glob(str(target.relative_to(target.anchor)))
    paths = [path for root in roots for path in (root, *root.rglob("*"))]
    return sorted(path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith("."))


def read_source_signals(paths: Iterable[Path]) -> list[np.ndarray]:
    """Read the first channel of each file at 16 kHz and unit power, into a memory map that can exceed the RAM."""
    paths = list(paths)
    if not paths:
        return []
    unique_paths = list(dict.fromkeys(paths))
    with tempfile.TemporaryFile(dir=get_scratch_directory()) as file:
        lengths = [file.write(_read_source_signal(path).data) // np.float32().itemsize for path in unique_paths]
        file.flush()
        concatenated = np.asarray(np.memmap(file, np.float32, "r"))
    signals = dict(zip(unique_paths, np.split(concatenated, np.cumsum(lengths[:-1], dtype=int)), strict=True))
    return [signals[path] for path in paths]


def _get_file_id(path: Path) -> _FileId:
    status = path.stat()
    return status.st_dev, status.st_ino


def _read_source_signal(path: Path) -> np.ndarray:
    try:
        audio, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path} is not audio: {error.error_string}") from error
    if len(audio) < sample_rate // 10 or not 0 < audio[:, 0].std() < np.inf:
        raise InputError(f"{path} is silent, damaged or shorter than 0.1 s")
    return normalize_power(soxr.resample(audio[:, 0] - audio[:, 0].mean(), sample_rate, SAMPLE_RATE))


def _simulate_known_apertures(group: HeadGroup) -> dict[ArrayResponse, tuple[float, ...]]:
    """Return the CCF lags of each of `group.count` pairs or spheres with geometrically spaced apertures."""
    shape: Shape = "pair" if group.pair_mm else "sphere"
    simulate = simulate_free_field_pair if group.pair_mm else simulate_rigid_sphere
    min_mm, max_mm = group.pair_mm or group.sphere_mm or (0, 0)
    apertures_mm = np.geomspace(min_mm, max_mm, group.count)
    return {simulate(aperture_mm / 1e3): compute_lags(shape, aperture_mm, AZIMUTHS_DEG) for aperture_mm in apertures_mm}


def _load_measured_heads(group: HeadGroup, paths: list[Path], rng: np.random.Generator) -> list[ArrayResponse]:
    """Return `group.count` randomly scaled variants of each SOFA file."""
    array_responses = []
    for hrirs in map(read_sofa, paths):
        mean_scale = 1.0
        if group.delay_at_45_us:
            mean_scale = group.delay_at_45_us * 1e-6 / hrirs.to_array_response().delay_at_45_s
        scales = mean_scale * (1 + group.size_spread * rng.standard_normal(group.count))
        array_responses += [hrirs.to_array_response(scale, centered=True) for scale in scales]
    return array_responses


def _sample_simulated_response(group: HeadGroup, rng: np.random.Generator) -> ArrayResponse:
    """Draw a pair or a sphere. Half of the spheres have off-axis microphones, as behind-the-ear hearing aids do."""
    aperture_m = rng.uniform(*(group.pair_mm or group.sphere_mm or (0, 0))) / 1e3
    if group.pair_mm:
        return simulate_free_field_pair(aperture_m)
    if rng.random() < 0.5:
        return simulate_rigid_sphere(aperture_m)
    return simulate_rigid_sphere(aperture_m, rng.uniform(86, 100), rng.uniform(-5, 20))
