"""Compares predictions with the ground truth, by block and by event. docs/evaluation.md defines the metrics."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tragus.estimate import Source
from tragus.estimators.compact import Decoder
from tragus.features.settings import FrontEndSettings
from tragus.geometry import compute_distance_deg
from tragus.models.confidence import TOLERANCE_DEG
from tragus.models.tflite import ModelInfo
from tragus.tracking.tracker import Tracker
from tragus_training.data.dataset import Dataset
from tragus_training.scenes.truth import EVENT_HANGOVER_S

DIRECTION = np.dtype([("azimuth_deg", float), ("elevation_deg", float)])  # each is NaN if unknown
_PREDICTION = np.dtype(
    [
        ("source_count", int),
        ("direction", DIRECTION, 2),  # of the main and the second source
        ("confidence", float, 2),
        ("residual", float),  # of a 3-D template match
        ("is_own_voice", bool),
    ]
)

_BLOCK_S = FrontEndSettings().block_s
_HIGH_CONFIDENCE = 0.8  # the threshold at which a robot is advised to move
_MIN_TURN_S = 0.27  # before an angle is scored; the onset latency is a separate metric
_MIN_FRONT_BACK_TURN_S = 1.3  # before a pair is scored on the circle, since it needs time to rotate
_MIN_OTHER_SILENCE_S = 0.39  # of all other talkers, in a single-talker block
_HANGOVER_S = 0.7  # a talker may be reported for this long after their last speech
_FALSE_ALARM_SILENCE_S = 1.0
_MAX_LATENCY_BLOCKS = 16
_FRONT_BACK_MARGIN_DEG = 20  # a confusion is a mirror angle that is closer by this much


class Score:
    """Ground truth and predictions, with one record of each for every block of any number of scenes.

    `true_directions` is the latest talker's DIRECTION on the whole circle. The angles of `truth` are lateral
    ones, or azimuths if the microphones' coverage `is_full_circle`.
    """

    def __init__(
        self,
        truth: np.ndarray,
        predictions: np.ndarray,
        true_directions: np.ndarray | None = None,
        *,
        is_full_circle: bool = False,
    ) -> None:
        self.is_full_circle = is_full_circle
        self.truth = truth
        self.predictions = predictions
        self.true_directions = np.full(len(truth), np.nan, DIRECTION) if true_directions is None else true_directions

    @classmethod
    def concatenate_blocks(cls, scores: Sequence["Score"]) -> Self:
        arrays = [(score.truth, score.predictions, score.true_directions) for score in scores]
        return cls(*map(np.concatenate, zip(*arrays, strict=True)), is_full_circle=scores[0].is_full_circle)

    def select_blocks(self, mask: np.ndarray) -> Self:
        arrays = self.truth[mask], self.predictions[mask], self.true_directions[mask]
        return type(self)(*arrays, is_full_circle=self.is_full_circle)

    @property
    def is_detected(self) -> np.ndarray:
        return self.predictions["source_count"] > 0

    @property
    def is_single_talker(self) -> np.ndarray:
        return self._is_talking[:, 0] & (self.truth["silent_s"][:, 1] > _MIN_OTHER_SILENCE_S)

    @cached_property
    def angles_deg(self) -> np.ndarray:
        """The (blocks, 2) angles of the main and the second source, of the same kind as those of `truth`."""
        if self.is_full_circle:
            return self.predictions["direction"]["azimuth_deg"]
        left = _compute_vectors(self.predictions["direction"])[..., 1]
        return np.degrees(np.arcsin(left)).round(6)  # so that whole degrees compare exactly with a tolerance

    @property
    def error_deg(self) -> np.ndarray:
        """The main source's error against the latest talker."""
        return compute_distance_deg(self.angles_deg[:, 0], self.truth["azimuth_deg"][:, 0])

    @property
    def sphere_error_deg(self) -> np.ndarray:
        """The great-circle angle between the main source and the latest talker."""
        products = _compute_vectors(self.true_directions) * _compute_vectors(self.predictions["direction"][:, 0])
        return np.degrees(np.arccos(products.sum(axis=1).clip(-1, 1)))

    def compute_metrics(self) -> dict[str, float]:
        """Return every metric by name. One that no block qualifies for is NaN."""
        single = self.select_blocks(self.is_single_talker)
        is_silence = self.truth["silent_s"][:, 0] >= _FALSE_ALARM_SILENCE_S
        is_own_voice_only = self.predictions["is_own_voice"] & ~self.is_detected
        latencies_s = self._compute_latencies_s()
        scene = single.truth["scene"]
        return {
            "error_deg": _compute_mean(single.error_deg),
            "gross_%": _compute_percentage(single.error_deg > TOLERANCE_DEG),
            "unheard_%": _compute_percentage(~single.is_detected),
            "extra_%": _compute_percentage(single.predictions["source_count"] > 1),
            "false_alarm_%": _compute_percentage(self.is_detected[is_silence]),
            **self._compute_two_talker_metrics(),
            **self._compute_event_metrics(),
            "calibration_error": self._compute_calibration_error(0),
            "second_calibration_error": self._compute_calibration_error(1),
            **single._compute_full_circle_metrics(),
            "own_voice_%": _compute_percentage(is_own_voice_only) or np.nan,
            "error_deg, diffuse noise": _compute_mean(single.error_deg[scene["noise"] == b"diffuse"]),
            "error_deg, point noise": _compute_mean(single.error_deg[scene["noise"] == b"point"]),
            "error_deg, quiet": _compute_mean(single.error_deg[scene["noise"] == b"quiet"]),
            "error_deg, walking": _compute_mean(single.error_deg[scene["kind"] == b"walker"]),
            "median_delay_ms": 1e3 * float(np.median(latencies_s)) if latencies_s else np.nan,
        }

    def summarize_metrics(self) -> dict[str, float]:
        """Return the metrics that are defined, to three decimals."""
        return {name: round(value, 3) for name, value in self.compute_metrics().items() if not np.isnan(value)}

    def format_metrics(self) -> str:
        """Return one line, without the breakdowns by condition."""
        return ", ".join(f"{name} {value:.2f}" for name, value in self.summarize_metrics().items() if "," not in name)

    def compute_reliability(self, source_index: int = 0) -> np.ndarray:
        """Return (3, 10): the count, the mean confidence and the accuracy in each of ten confidence bins."""
        is_reported = self.predictions["source_count"] > source_index
        confidences = self.predictions["confidence"][is_reported, source_index]
        is_match = match_talkers(self.angles_deg[:, source_index], self.truth)[is_reported]
        bins = np.minimum(confidences * 10, 9).astype(int)
        counts = np.bincount(bins, minlength=10)
        means = [np.bincount(bins, values, 10) / np.maximum(counts, 1) for values in (confidences, is_match)]
        return np.stack([counts, *means])

    @property
    def _is_talking(self) -> np.ndarray:
        return (self.truth["activity"] >= 0.5) & (self.truth["turn_s"] >= _MIN_TURN_S)

    def _find_turn_starts(self, min_silence_s: float) -> np.ndarray:
        turn_s = self.truth["turn_s"][:, 0]
        return np.flatnonzero(
            (turn_s > 0) & (turn_s < 1.01 * _BLOCK_S) & (self.truth["silent_s"][:, 1] > min_silence_s)
        )

    def _compute_calibration_error(self, source_index: int) -> float:
        counts, confidences, accuracies = self.compute_reliability(source_index)
        return float(np.average(np.abs(confidences - accuracies), weights=counts)) if counts.any() else np.nan

    def _compute_latencies_s(self) -> list[float]:
        """Return the time to the first correct report of each single talker who starts at a new direction."""
        is_found = self.is_detected & (self.error_deg <= TOLERANCE_DEG)
        latencies_s = []
        for start in self._find_turn_starts(_BLOCK_S):
            if compute_distance_deg(self.angles_deg[start - 1, 0], self.truth["azimuth_deg"][start, 0]) > TOLERANCE_DEG:
                block_count = min(np.flatnonzero(is_found[start:][:_MAX_LATENCY_BLOCKS]), default=_MAX_LATENCY_BLOCKS)
                latencies_s.append(self.truth["turn_s"][start, 0] + _BLOCK_S * block_count)
        return latencies_s

    def _compute_two_talker_metrics(self) -> dict[str, float]:
        overlap = self.select_blocks(self._is_talking[:, :2].all(axis=1))
        is_reported = overlap.predictions["source_count"][:, None] > np.arange(2)
        errors_deg = compute_distance_deg(overlap.angles_deg[:, :, None], overlap.truth["azimuth_deg"][:, None, :2])
        is_match = is_reported[:, :, None] & (errors_deg <= TOLERANCE_DEG)  # (blocks, sources, talkers)
        return {
            "missed_of_two_%": _compute_percentage(~is_match.any(axis=1)),
            "phantom_%": _compute_percentage((is_reported & ~is_match.any(axis=2)).any(axis=1)),
        }

    def _compute_event_metrics(self) -> dict[str, float]:
        """Score whole non-speech events with no speech nearby, and whole turns that follow a silence."""
        silent_s = self.truth["silent_s"][:, 0]
        event_numbers = self.truth["sound"]
        edges = [0, *np.flatnonzero(np.diff(event_numbers)) + 1, len(event_numbers)]
        events = [slice(start, end) for start, end in pairwise(edges) if event_numbers[start:end].any()]
        events = [event for event in events if silent_s[event].min() >= _FALSE_ALARM_SILENCE_S]

        has_ended = (silent_s > EVENT_HANGOVER_S) | (np.diff(self.truth["turn_s"][:, 0], prepend=0) < 0)
        ends = np.append(np.flatnonzero(has_ended), len(has_ended))
        starts = self._find_turn_starts(_FALSE_ALARM_SILENCE_S)
        turns = [slice(start, ends[np.searchsorted(ends, start, "right")]) for start in starts]
        is_talking = self._is_talking[:, 0]
        turns = [turn for turn in turns if is_talking[turn].any()]

        is_detected = self.is_detected
        is_confident = self.predictions["confidence"][:, 0] >= _HIGH_CONFIDENCE
        is_wrong = ~match_talkers(self.angles_deg[:, 0], self.truth)
        is_first_wrong = [is_wrong[turn][is_confident[turn]][:1].any() for turn in turns if is_detected[turn].any()]
        return {
            "sounds_taken_%": _compute_percentage([is_detected[event].any() for event in events]),
            "turns_missed_%": _compute_percentage([not is_detected[turn].any() for turn in turns]),
            "first_sure_wrong_%": _compute_percentage(is_first_wrong),
        }

    def _compute_full_circle_metrics(self) -> dict[str, float]:
        is_known = ~np.isnan(self.true_directions["azimuth_deg"])
        min_turn_s = _MIN_TURN_S if self.is_full_circle else _MIN_FRONT_BACK_TURN_S
        scored = self.select_blocks(is_known & (self.truth["turn_s"][:, 0] >= min_turn_s))
        true = scored.true_directions
        predicted = scored.predictions["direction"][:, 0]
        errors_deg = compute_distance_deg(predicted["azimuth_deg"], true["azimuth_deg"])
        mirror_errors_deg = compute_distance_deg(180 - predicted["azimuth_deg"], true["azimuth_deg"])
        elevation_errors_deg = np.abs(predicted["elevation_deg"] - true["elevation_deg"])
        has_elevation = ~np.isnan(elevation_errors_deg)
        return {
            "circle_error_deg": _compute_mean(errors_deg),
            "front_back_%": _compute_percentage(errors_deg > mirror_errors_deg + _FRONT_BACK_MARGIN_DEG),
            "elevation_error_deg": _compute_mean(elevation_errors_deg[has_elevation]),
            "sphere_error_deg": _compute_mean(scored.sphere_error_deg[has_elevation]),
        }


def predict_single_source(azimuths_deg: ArrayLike, elevations_deg: ArrayLike = np.nan) -> np.ndarray:
    """Return the predictions of a method that reports exactly one source in every block, at a confidence of 1."""
    predictions = np.zeros(np.size(azimuths_deg), _PREDICTION)
    predictions["source_count"] = predictions["confidence"][:, 0] = 1
    predictions["direction"]["azimuth_deg"][:, 0] = azimuths_deg
    predictions["direction"]["elevation_deg"][:, 0] = elevations_deg
    return predictions


def to_predictions(sources_by_block: Sequence[Sequence[Source]]) -> np.ndarray:
    """Convert one scene's sources. The last direction is held while none is reported, as a robot's head would be."""
    rows = []
    directions = [(0.0, np.nan)] * 2
    for sources in sources_by_block:
        confidences = [0.0, 0.0]
        for index, source in enumerate(sources[:2]):
            directions[index] = source.azimuth_deg, np.nan if source.elevation_deg is None else source.elevation_deg
            confidences[index] = source.confidence
        rows.append((len(sources), directions.copy(), confidences, 0.0, False))
    return np.array(rows, _PREDICTION)


def match_talkers(angles_deg: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return whether each block's entry of `angles_deg` is within 10 degrees of an active talker."""
    is_near = compute_distance_deg(angles_deg[:, None], truth["azimuth_deg"]) <= TOLERANCE_DEG
    return np.asarray((is_near & (truth["silent_s"] < _HANGOVER_S)).any(axis=1))


def score_outputs(info: ModelInfo, outputs: Iterable[np.ndarray], scenes: Dataset) -> Score:
    """Decode, track and score a network's (blocks, outputs) arrays for the first scenes of a data set."""
    scores = []
    for index, scene_outputs in enumerate(outputs):
        decoder = Decoder(info)
        tracker = Tracker()
        times_s = (np.arange(1, len(scene_outputs) + 1) * info.front_end.block_s).tolist()
        observations = map(decoder.decode_output, np.array(scene_outputs, np.float32), times_s)
        sources_by_block = [tracker.update_tracks([observation]) for observation in observations]
        scores.append(Score(scenes.read_truth(index), to_predictions(sources_by_block)))
    return Score.concatenate_blocks(scores)


def _compute_vectors(directions: np.ndarray) -> np.ndarray:
    """Return (..., 3) unit vectors, taking an unknown elevation as 0."""
    azimuths = np.radians(directions["azimuth_deg"])
    elevations = np.radians(np.nan_to_num(directions["elevation_deg"]))
    radii = np.cos(elevations)
    return np.stack([radii * np.cos(azimuths), radii * np.sin(azimuths), np.sin(elevations)], axis=-1)


def _compute_mean(values: ArrayLike) -> float:
    return float(np.asarray(values).mean()) if np.size(values) else np.nan


def _compute_percentage(flags: ArrayLike) -> float:
    return 100 * _compute_mean(flags)
