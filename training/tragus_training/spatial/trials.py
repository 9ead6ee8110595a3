"""Single-utterance trials for the 3-D estimators, scored once at the end of each utterance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import fft

from tragus.estimators.spatial.accumulator import SlidingAccumulator
from tragus.estimators.spatial.match import Match, TemplateMatcher
from tragus.framing import BLOCK_SIZE, HOP_SIZE, SAMPLE_RATE
from tragus.geometry import to_angles_deg, to_unit_vectors
from tragus.models.confidence import Calibration, calibrate_confidence
from tragus_training.acoustics.array_response import ArrayResponse, compute_lateral_deg
from tragus_training.acoustics.room import Room
from tragus_training.evaluation.evaluate import pool_scores, score_trial
from tragus_training.evaluation.scoring import Score, predict_single_source
from tragus_training.evaluation.trials import Trial
from tragus_training.scenes.noise import apply_diffuse_coherence
from tragus_training.scenes.renderer import SceneRenderer, simulate_response
from tragus_training.spatial.hrirs import MeasuredHrirs

_LEAD_SAMPLES = 8_192  # of noise alone, before the utterance
_SPEECH_RMS = 0.03
_DISTANCE_M = 1.5
_DIFFUSE_DIRECTION_COUNT = 150
_PINK_CORNER_HZ = 100
_NO_MATCH = Match(np.array([1.0, 0.0, 0.0]), 0.0, 0.0)
_MIN_CONFUSABLE_X = np.sin(np.radians(10))  # closer to the frontal plane, the wrong side is not a confusion


@dataclass(frozen=True)
class AcousticCondition:
    snr_db: float  # over the utterance and both channels
    is_diffuse: bool = False  # diffuse pink noise; otherwise independent white noise
    rt60_s: float = 0.0
    duration_s: float | None = None  # streamed from the speech onset; None processes the whole utterance as one block


class MatchScore(Score):
    """A score with one block per utterance, whose confidences are uncalibrated."""

    @property
    def masses(self) -> np.ndarray:
        return self.predictions["confidence"][:, 0]

    @property
    def residuals(self) -> np.ndarray:
        return self.predictions["residual"]

    @property
    def is_front_back_confused(self) -> np.ndarray:
        """One flag for each talker who is over 10 degrees from the frontal plane."""
        true_x = to_unit_vectors(self.true_directions["azimuth_deg"], self.true_directions["elevation_deg"])[:, 0]
        is_confused = true_x * np.cos(np.radians(self.predictions["direction"]["azimuth_deg"][:, 0])) < 0
        return is_confused[np.abs(true_x) > _MIN_CONFUSABLE_X]

    def calibrate_confidences(self, calibration: Calibration) -> np.ndarray:
        return np.array(
            [calibrate_confidence(calibration, *pair) for pair in zip(self.masses, self.residuals, strict=True)]
        )


@dataclass(frozen=True)
class _UtteranceLocalizer:
    estimator: TemplateMatcher
    is_streamed: bool
    resolves_front_back: ClassVar[bool] = True

    def predict_blocks(self, trial: Trial) -> np.ndarray:
        lead, utterance = np.split(trial.scene.audio.T, [_LEAD_SAMPLES], axis=1)
        accumulator = SlidingAccumulator(self.estimator)
        _process_blocks(accumulator, lead, BLOCK_SIZE)
        accumulator.truncate_window(0)  # as the device does until its VAD triggers
        _process_blocks(accumulator, utterance, BLOCK_SIZE if self.is_streamed else utterance.shape[1])
        match = accumulator.find_match() or _NO_MATCH
        prediction = predict_single_source(*to_angles_deg(*match.direction))
        prediction["confidence"][:, 0] = match.mass
        prediction["residual"] = match.log_residual
        return prediction


def draw_conditions(hrirs: MeasuredHrirs, count: int, rng: np.random.Generator) -> list[tuple[int, AcousticCondition]]:
    """Draw direction indices with typical conditions: mostly reverberant, at 0 to 30 dB SNR, for about 1 s."""
    conditions = []
    for direction_index in rng.integers(len(hrirs.directions), size=count):
        condition = AcousticCondition(
            snr_db=rng.uniform(0, 30),
            is_diffuse=rng.random() < 0.7,
            rt60_s=float(rng.choice([0, 0.2, 0.4, 0.6])),
            duration_s=rng.uniform(0.3, 1.3),
        )
        conditions.append((direction_index, condition))
    return conditions


def score_utterances(
    estimators: Sequence[TemplateMatcher],
    hrirs: MeasuredHrirs,
    array_response: ArrayResponse,
    speech: Sequence[np.ndarray],
    conditions: Iterable[tuple[int, AcousticCondition]],
    rng: np.random.Generator,
) -> list[MatchScore]:
    """Score each estimator on the same audio: direct paths from `hrirs`, and the rest through `array_response`."""
    scores_by_trial = []
    for index, condition in conditions:
        dry = speech[int(rng.integers(len(speech)))]
        trial = _generate_trial(hrirs, index, array_response, dry, condition, rng)
        localizers = [_UtteranceLocalizer(estimator, condition.duration_s is not None) for estimator in estimators]
        scores_by_trial.append(score_trial(trial, dict(enumerate(localizers))))
    return [MatchScore.concatenate_blocks([score]) for score in pool_scores(scores_by_trial).values()]


def _generate_trial(
    hrirs: MeasuredHrirs,
    index: int,
    array_response: ArrayResponse,
    dry: np.ndarray,
    condition: AcousticCondition,
    rng: np.random.Generator,
) -> Trial:
    if condition.duration_s:
        onset = (np.abs(dry) > dry.std()).argmax()
        dry = dry[onset : onset + int(condition.duration_s * SAMPLE_RATE)]
    direction = hrirs.directions[index]
    azimuth_deg, elevation_deg = to_angles_deg(*direction)
    room = Room(array_response, condition.rt60_s, rng)
    response = simulate_response(room, direction, _DISTANCE_M, hrirs.responses[index])
    sample_count = _LEAD_SAMPLES + len(dry)
    renderer = SceneRenderer(len(response), sample_count)
    renderer.add_talker(dry, response, _LEAD_SAMPLES, compute_lateral_deg(direction), bearing_deg=azimuth_deg)

    noise = rng.standard_normal(renderer.mixture.shape, np.float32)
    if condition.is_diffuse:
        directions = hrirs.directions[rng.integers(len(hrirs.directions), size=_DIFFUSE_DIRECTION_COUNT)]
        fft_size = fft.next_fast_len(sample_count, real=True)
        frequencies_hz = fft.rfftfreq(fft_size, 1 / SAMPLE_RATE).astype(np.float32)
        pink = fft.rfft(noise, fft_size) / np.sqrt(np.maximum(frequencies_hz, _PINK_CORNER_HZ))
        noise = fft.irfft(apply_diffuse_coherence(pink, array_response, directions), fft_size)[:, :sample_count]
    renderer.add_noise(noise, condition.snr_db)
    scene = renderer.build_scene(_SPEECH_RMS * renderer.mixture)
    return Trial(scene, elevation_deg=elevation_deg, block_size=sample_count // HOP_SIZE * HOP_SIZE)


def _process_blocks(accumulator: SlidingAccumulator, audio: np.ndarray, block_size: int) -> None:
    """Process the complete blocks of (2, samples) `audio`."""
    for end in range(block_size, audio.shape[1] + 1, block_size):
        accumulator.add_block(audio[:, end - block_size : end])
