"""`tragus evaluate`."""

import logging
import shlex
from argparse import Namespace
from importlib.metadata import version
from pathlib import Path

from tragus._support.files import check_distinct
from tragus.audio.recording import Recording
from tragus.errors import require
from tragus.models.loading import AnyModel, open_model
from tragus.models.spatial import SpatialModel
from tragus.service.device_geometry import GEOMETRY_KEYS, DeviceGeometry
from tragus_training._support.process import configure_allocator
from tragus_training.acoustics.array_response import ArrayResponse
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.data.corpus import load_scene_generator
from tragus_training.data.recipe import read_recipe
from tragus_training.data.recordings import LabeledRecording, read_recordings
from tragus_training.evaluation import report, trials
from tragus_training.evaluation.evaluate import LocalizerConfig, compare_with_baselines, pool_scores
from tragus_training.evaluation.public import format_public_table, run_suites

log = logging.getLogger(__name__)

_DEFAULT_SCENE_COUNT = 200
_DEFAULT_PUBLIC_SCENE_COUNT = 64  # for each suite

_DEVICE_OPTIONS = (*GEOMETRY_KEYS, "delay_us", "own_voice", "sofa", "channels", "receivers")
_CONFLICTING_OPTIONS = {
    "public": (*_DEVICE_OPTIONS, "turning", "data"),
    "sofa": ("recipe", "mics_mm", "rear_mm"),  # only a left and a right receiver are read
    "recordings": ("scenes", "turning"),
}


def run(options: Namespace) -> None:
    """Print the metrics, and write the report to `--out`."""
    given = {name: value for name, value in vars(options).items() if value is not None and name != "command"}
    for name in _CONFLICTING_OPTIONS.keys() & given.keys():
        for other in _CONFLICTING_OPTIONS[name]:
            require(other not in given, f"{_to_flag(other)} does not go with {_to_flag(name)}")
    metadata = {"version": version("tragus"), "command": _format_command(given)}
    configure_allocator()
    if options.public:
        _evaluate_public(options, metadata)
    else:
        _evaluate_model(options, metadata)


def _evaluate_public(options: Namespace, metadata: dict[str, str]) -> None:
    _create_output_directory(options, [])
    results = run_suites(options.public, int(options.scenes or _DEFAULT_PUBLIC_SCENE_COUNT))
    print(format_public_table(results))
    if options.out:
        report.write_results(results | {"about": metadata}, options.out)


def _evaluate_model(options: Namespace, metadata: dict[str, str]) -> None:
    geometry = {key: getattr(options, key) for key in GEOMETRY_KEYS}
    if not DeviceGeometry(**geometry).has_geometry:
        require(
            not options.recordings,
            "--recordings needs the geometry of the device that made them: give --pair-mm SPACING, --sphere-mm WIDTH, "
            "--mic-mm X,Y for each microphone, or --model (head, or a file made by `tragus fit`)",
        )
        geometry["model"] = "head"
    model = open_model(**geometry)
    config = LocalizerConfig(model, options.delay_us or 0.0, options.own_voice)
    config.create_localizer()  # validates the delay and the own voice before any scene is rendered
    recordings = _read_checked_recordings(options, model.channel_count) if options.recordings else []
    splits = _make_splits(options, model, recordings)
    _create_output_directory(options, [recording.path for recording in recordings])

    scores_by_trial, baselines = compare_with_baselines(config, splits)
    scores = pool_scores(scores_by_trial)
    print(report.format_metrics_table(scores))
    for name, baseline in baselines.items():
        log.info("%s was tuned on separate scenes to %s", name, baseline)
    if options.out:
        report.write_report(scores, metadata | report.describe_methods(model, baselines, options.model), options.out)
    if options.out and recordings:
        report.write_recordings_table(recordings, scores_by_trial, trials.get_coverage(model), options.out)


def _read_checked_recordings(options: Namespace, microphone_count: int) -> list[LabeledRecording]:
    """List the recordings, and reject a wrong format or channel count before the baselines are tuned."""
    recordings = read_recordings(options.recordings, options.channels, microphone_count)
    for recording in recordings:
        Recording(recording.path, options.channels, microphone_count=microphone_count)
    return recordings


def _make_splits(options: Namespace, model: AnyModel, recordings: list[LabeledRecording]) -> trials.EvaluationSplits:
    if recordings:
        steering = _load_array_response(options, model)
        log.info("the baselines steer with %s", steering.name if options.sofa else f"a simulated {steering.name}")
        return trials.make_recorded_splits(recordings, steering, model)
    if options.recipe:
        generator = load_scene_generator(read_recipe(options.recipe), options.data or Path(), valid=True)
    else:
        needs_sofa = isinstance(model, SpatialModel) and not options.sofa
        require(not needs_sofa, "a 3-D model is valid only for the head it was fitted to; give --sofa or --recordings")
        generator = trials.make_synthetic_generator(_load_array_response(options, model))
    generator = trials.adapt_generator(generator, model)
    if options.turning:
        generator = trials.enable_rotation(generator)
    return trials.make_simulated_splits(
        generator, int(options.scenes or _DEFAULT_SCENE_COUNT), trials.get_coverage(model)
    )


def _load_array_response(options: Namespace, model: AnyModel) -> ArrayResponse:
    if not options.sofa:
        return trials.infer_array_response(model)
    if options.recordings:  # --channels then refers to the recordings
        return read_sofa(options.sofa, options.receivers, "--receivers").to_array_response()
    return read_sofa(options.sofa, options.receivers or options.channels, "--channels").to_array_response()


def _create_output_directory(options: Namespace, recording_paths: list[Path]) -> None:
    if not options.out:
        return
    inputs = [options.model, options.own_voice, options.sofa, options.recipe, *recording_paths]
    if directory := options.recordings:
        inputs += directory.iterdir()
        require(
            options.out.resolve() != directory.resolve(),
            "--out is the directory of --recordings, where recordings.csv would replace the labels or be read as "
            f"labels; choose another, such as {directory / 'report'}",
        )
    check_distinct([options.out / name for name in report.FILE_NAMES], inputs)
    options.out.mkdir(parents=True, exist_ok=True)


def _format_command(given: dict[str, object]) -> str:
    arguments = ["tragus", "evaluate"]
    for name, value in given.items():
        for item in value if isinstance(value, list) else [value]:  # a list is a repeated option
            arguments += [_to_flag(name)] if item is True else [_to_flag(name), _format_value(item)]
    return shlex.join(arguments)


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _to_flag(name: str) -> str:
    return "--mic-mm" if name == "mics_mm" else "--" + name.replace("_", "-")
