"""`evaluate --public`: the bundled models on public rooms, speech and sounds that they were not trained on.

The baselines are tuned on scenes of the same kind that share no data with the test scenes: other talkers, simulated
rooms, a rigid sphere or bare microphones, and synthetic noise. docs/evaluation.md gives the sources of the data.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tragus.errors import require
from tragus.framing import HOP_S
from tragus.models.loading import open_model
from tragus.service.device_geometry import DeviceGeometry
from tragus_training._support.parallel import map_in_parallel
from tragus_training.acoustics.array_response import simulate_rigid_sphere
from tragus_training.data.corpus import AUDIO_SUFFIXES, find_files, read_source_signals
from tragus_training.evaluation import trials
from tragus_training.evaluation.baselines import GCC_PHAT, SRP_PHAT, SRP_PHAT_KEMAR
from tragus_training.evaluation.evaluate import TRAGUS, LocalizerConfig, compare_with_baselines, pool_scores
from tragus_training.evaluation.report import describe_methods, format_markdown_table
from tragus_training.evaluation.trials import HEAD_DIAMETER_M, EvaluationSplits, Trial
from tragus_training.scenes.brir import NOISE_LOOP_SAMPLES, BrirSet, NoiseSource
from tragus_training.scenes.conditions import Conditions
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.sounds.machines import synthesize_fan
from tragus_training.sounds.sampler import SourceSampler

log = logging.getLogger(__name__)

# Path patterns under the data directory.
SPEECH = "speech/test"
TUNING_SPEECH = "speech/valid"
WORDS = "voices/words"
SOUNDS = "sounds/test"
CAFE = "noise/test/coffee-shop.*"
FAN = "noise/test/computer-fan-hum.*"
ROOMS = "rooms/surrey_*.sofa"
HEARING_AIDS = "heads/unseen/hearing_aid_*.sofa"
DUMMY_HEAD = "heads/unseen/ku100*.sofa"
KEMAR = "heads/kemar/mit_normal_pinna.sofa"

_MAX_FILE_COUNT = 400  # a larger corpus is subsampled evenly
_SCENE_S = 8  # the unit of `scene_count`
_SIMULATED_RT60S_S = (0.3, 0.45, 0.6, 0.8)
_TEST_SEED, _TUNING_SEED = range(2)
_TUNING_FRACTION = 0.25  # of the test duration
_BABBLE_TALKER_COUNT = 20
_HEAD = DeviceGeometry(model="head")
_HEAD_WITH_REAR_MICROPHONES = DeviceGeometry(model="head", rear_mm=12)
_SQUARE = DeviceGeometry(mics_mm=((28.6, 28.6), (-28.6, 28.6), (-28.6, -28.6), (28.6, -28.6)))  # as a ReSpeaker HAT
_METHODS = (TRAGUS, SRP_PHAT, SRP_PHAT_KEMAR, GCC_PHAT)
_METRIC_TITLES = {
    "error_deg": "error, degrees",
    "circle_error_deg": "error on the circle, degrees",
    "front_back_%": "front and back confused, %",
    "missed_of_two_%": "talkers missed, %",
    "phantom_%": "blocks with a false source, %",
    "turns_missed_%": "words missed, %",
    "sounds_taken_%": "sounds taken for speech, %",
}

Results = dict[str, dict[str, Any]]  # by suite title: each method's metrics, and "about"


@dataclass(frozen=True)
class Suite:
    title: str
    patterns: tuple[str, ...]  # the data that it requires; KEMAR adds the baseline that steers with it
    make_splits: Callable[[Path, int], EvaluationSplits]  # from the data directory and the scene count
    metric_names: tuple[str, ...] = ("error_deg",)
    geometry: DeviceGeometry = _HEAD


class _NoiseSpec(NamedTuple):
    pattern: str
    snr_db: float
    azimuth_deg: float | None = None


def run_suites(data_directory: Path, scene_count: int) -> Results:
    """Run each suite whose data is present, for `scene_count` times 8 s."""
    require(data_directory.is_dir(), f"{data_directory} is not a directory")
    missing = {
        suite: [pattern for pattern in suite.patterns if not any(data_directory.glob(pattern))] for suite in SUITES
    }
    message = f"{data_directory} has no {', '.join(missing[SUITES[0]])}; docs/evaluation.md gives the layout"
    require(not all(missing.values()), message)
    for suite, patterns in missing.items():
        if patterns:
            log.warning("skipped, as %s has no %s: %s", data_directory, ", ".join(patterns), suite.title)
    suites = [suite for suite in SUITES if not missing[suite]]
    # One suite to a worker, since starting a worker costs as much as scoring several scenes.
    results = map_in_parallel(partial(_run_suite, data_directory, scene_count), suites)
    progress = tqdm(results, "scoring", len(suites), leave=False, unit="suite", disable=None)
    return {suite.title: result for suite, result in zip(suites, progress, strict=True)}


def format_public_table(results: Results) -> str:
    rows = []
    for suite in SUITES:
        if metrics_by_method := results.get(suite.title):
            for index, name in enumerate(suite.metric_names):
                values = [metrics_by_method.get(method, {}).get(name) for method in _METHODS]
                fields = ["" if value is None else f"{value:.1f}" for value in values]
                rows.append(["" if index else suite.title, _METRIC_TITLES[name], *fields])
    return format_markdown_table(["Scenes", "Figure", *_METHODS], rows)


def _run_suite(data_directory: Path, scene_count: int, suite: Suite) -> dict[str, Any]:
    model = open_model(**suite.geometry.geometry_values)
    kemar = _load_brir_sets(data_directory, KEMAR)[0].array_response if KEMAR in suite.patterns else None
    splits = suite.make_splits(data_directory, scene_count)
    scores_by_trial, baselines = compare_with_baselines(LocalizerConfig(model), splits, kemar)
    metrics = {method: score.summarize_metrics() for method, score in pool_scores(scores_by_trial).items()}
    return metrics | {"about": describe_methods(model, baselines)}


@cache
def _load_signals(data_directory: Path, pattern: str) -> list[np.ndarray]:
    paths = find_files(data_directory, [pattern], AUDIO_SUFFIXES)
    return read_source_signals(paths[:: -(-len(paths) // _MAX_FILE_COUNT)])


@cache
def _load_brir_sets(data_directory: Path, pattern: str) -> list[BrirSet]:
    return [BrirSet.from_sofa(path) for path in find_files(data_directory, [pattern], (".sofa",))]


def _define_conversation_suite(
    title: str,
    device: str | DeviceGeometry,
    noise: _NoiseSpec | None = None,
    metric_names: tuple[str, ...] = ("error_deg",),
    *,
    has_overlap: bool = False,
) -> Suite:
    """Define conversations through the SOFA files of the pattern `device`, or around a simulated `device`."""
    patterns = (SPEECH, TUNING_SPEECH, noise.pattern) if noise else (SPEECH, TUNING_SPEECH)
    make_splits = partial(_make_conversation_splits, device, noise, has_overlap)
    if isinstance(device, str):
        return Suite(title, (device, KEMAR, *patterns), make_splits, metric_names)
    return Suite(title, patterns, make_splits, metric_names, device)


def _make_conversation_splits(
    device: str | DeviceGeometry, noise: _NoiseSpec | None, has_overlap: bool, data_directory: Path, scene_count: int
) -> EvaluationSplits:
    """Make a conversation in each room. The baselines report one source, so they take no part if `has_overlap`."""
    model = open_model(**(_HEAD if isinstance(device, str) else device).geometry_values)
    coverage = trials.get_coverage(model)
    response = simulate_rigid_sphere(HEAD_DIAMETER_M) if isinstance(device, str) else trials.infer_array_response(model)

    def simulate_rooms(seed: int) -> list[BrirSet]:
        rng = np.random.default_rng(seed)
        rt60s_s = [0 if device == HEARING_AIDS else rt60_s for rt60_s in _SIMULATED_RT60S_S]
        return [
            BrirSet.simulate_room(response, rt60_s, rng, is_full_circle=coverage.is_full_circle) for rt60_s in rt60s_s
        ]

    test_rooms = _load_brir_sets(data_directory, device) if isinstance(device, str) else simulate_rooms(_TEST_SEED)
    tuning_rooms = [] if has_overlap else simulate_rooms(_TUNING_SEED)

    def generate_trial(rooms: Sequence[BrirSet], seed: int, index: int) -> Trial:
        rng = np.random.default_rng([seed, index])
        speech = _load_signals(data_directory, SPEECH if seed == _TEST_SEED else TUNING_SPEECH)
        source = None
        if noise and seed == _TEST_SEED:
            source = NoiseSource(_load_signals(data_directory, noise.pattern)[0], noise.snr_db, noise.azimuth_deg)
        elif noise:
            source = NoiseSource(_synthesize_noise(noise.pattern, speech, rng), noise.snr_db, noise.azimuth_deg)
        duration_s = scene_count * _SCENE_S * (1 if seed == _TEST_SEED else _TUNING_FRACTION) / len(rooms)
        hop_count = round(max(duration_s, _SCENE_S) / HOP_S)
        scene = rooms[index].generate_conversation(speech, source, hop_count, rng, has_overlap=has_overlap)
        return Trial.from_scene(scene, coverage)

    return EvaluationSplits(
        [partial(generate_trial, test_rooms, _TEST_SEED, index) for index in range(len(test_rooms))],
        [partial(generate_trial, tuning_rooms, _TUNING_SEED, index) for index in range(len(tuning_rooms))],
    )


def _synthesize_noise(pattern: str, speech: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return a synthetic substitute for the recording at `pattern`."""
    if pattern == FAN:
        return synthesize_fan(NOISE_LOOP_SAMPLES, rng)
    return SourceSampler(speech).sample_babble(NOISE_LOOP_SAMPLES, _BABBLE_TALKER_COUNT, rng)


def _make_rotation_splits(data_directory: Path, scene_count: int) -> EvaluationSplits:
    """Use the training simulator, with a head, talkers and a noise recording that training did not use."""
    conditions = Conditions(scene_s=2 * _SCENE_S, snr_db=(7, 7), rt60_s=(0.3, 0.6), diffuse_noise=1, point_noise=0)
    dummy_head = _load_brir_sets(data_directory, DUMMY_HEAD)[0].array_response
    test_sampler = SourceSampler(_load_signals(data_directory, SPEECH), _load_signals(data_directory, CAFE))
    tuning_sampler = SourceSampler(_load_signals(data_directory, TUNING_SPEECH))
    test = trials.enable_rotation(SceneGenerator([dummy_head], [1], test_sampler, conditions))
    tuning = trials.enable_rotation(
        SceneGenerator([simulate_rigid_sphere(HEAD_DIAMETER_M)], [1], tuning_sampler, conditions)
    )
    return EvaluationSplits(
        trials.make_simulated_splits(test, scene_count).test,
        trials.make_simulated_splits(tuning, scene_count // 2).tuning,
    )


def _make_household_splits(data_directory: Path, _scene_count: int) -> EvaluationSplits:
    """Distribute every word and sound over the rooms. The baselines have no VAD, so they do not take part."""
    rooms = _load_brir_sets(data_directory, ROOMS)
    words = _load_signals(data_directory, WORDS)
    sounds = _load_signals(data_directory, SOUNDS)
    noise = NoiseSource(_load_signals(data_directory, FAN)[0], snr_db=30)

    def generate_trial(index: int) -> Trial:
        subset = slice(index, None, len(rooms))
        rng = np.random.default_rng(index)
        return Trial.from_scene(rooms[index].generate_household(words[subset], sounds[subset], noise, rng))

    return EvaluationSplits([partial(generate_trial, index) for index in range(len(rooms))], [])


SUITES = (
    _define_conversation_suite("A head in measured rooms", ROOMS),
    _define_conversation_suite("Measured rooms, with a café at 5 dB", ROOMS, _NoiseSpec(CAFE, 5)),
    _define_conversation_suite("Measured rooms, with a fan at one side at 0 dB", ROOMS, _NoiseSpec(FAN, 0, 45)),
    _define_conversation_suite("Hearing aids, with a café at 0 dB", HEARING_AIDS, _NoiseSpec(CAFE, 0)),
    _define_conversation_suite(
        "A 58 mm pair in simulated rooms, with a café at 5 dB", DeviceGeometry(pair_mm=58), _NoiseSpec(CAFE, 5)
    ),
    _define_conversation_suite(
        "A 120 mm pair in simulated rooms, with a café at 5 dB", DeviceGeometry(pair_mm=120), _NoiseSpec(CAFE, 5)
    ),
    _define_conversation_suite(
        "Talkers all around a 4-microphone square in simulated rooms, with a café at 5 dB",
        _SQUARE,
        _NoiseSpec(CAFE, 5),
        ("circle_error_deg",),
    ),
    _define_conversation_suite(
        "Two talkers at once around that square, with a café at 10 dB",
        _SQUARE,
        _NoiseSpec(CAFE, 10),
        ("missed_of_two_%", "phantom_%"),
        has_overlap=True,
    ),
    _define_conversation_suite(
        "Talkers all around simulated hearing aids with rear microphones, with a café at 5 dB",
        _HEAD_WITH_REAR_MICROPHONES,
        _NoiseSpec(CAFE, 5),
        ("circle_error_deg", "front_back_%"),
    ),
    Suite(
        "Talkers all around a head that turns, in simulated rooms at 10 dB",
        (DUMMY_HEAD, SPEECH, CAFE, TUNING_SPEECH),
        _make_rotation_splits,
        ("circle_error_deg", "front_back_%"),
    ),
    Suite(
        "Single words among everyday sounds, in the measured rooms",
        (ROOMS, WORDS, SOUNDS, FAN),
        _make_household_splits,
        ("turns_missed_%", "sounds_taken_%"),
    ),
)
