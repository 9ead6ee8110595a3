"""The paper's table 1 for one CIPIC subject, and the same estimators under mismatched conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tragus.errors import require
from tragus.estimators.spatial.estimator import create_matcher
from tragus.estimators.spatial.match import TemplateMatcher
from tragus.framing import SAMPLE_RATE
from tragus.models.confidence import Calibration
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.papers.wu2016.baselines import CorrelationBaseline, create_fixed_bands_baseline
from tragus_training.sounds.primitives import normalize_power
from tragus_training.spatial.hrirs import MeasuredHrirs
from tragus_training.spatial.information import FeatureSelection, select_features
from tragus_training.spatial.trials import AcousticCondition, MatchScore, score_utterances
from tragus_training.workflows.fit_3d import calibrate_spatial_model, make_spatial_model

SUBJECTS = ("003", "008", "009", "010", "011", "012", "015", "017", "018", "019")
SNRS_DB = {"10 dB": 10, "20 dB": 20, "30 dB": 30}
DEFAULT = "Default"
PUBLISHED = "Published"
METHODS = (DEFAULT, PUBLISHED, "Fixed bands", "Correlation")
_OFF_GRID = "Between the templates, 20 dB"
MISMATCHED_CONDITIONS = {
    _OFF_GRID: AcousticCondition(20, duration_s=1.3),
    "Diffuse noise, 10 dB": AcousticCondition(10, is_diffuse=True, duration_s=1.3),
    "A 0.3 s room, 20 dB": AcousticCondition(20, rt60_s=0.3, duration_s=1.3),
}

_CIPIC_DIRECTION_COUNT = 1_250
_POLAR_ANGLE_COUNT = 50  # at each of CIPIC's lateral angles
_TEMPLATE_INDICES = slice(150, 1_100)  # lateral angles from 45 to -45 degrees, as in the paper
_TEST_DIRECTION_COUNT = 90
_SENTENCE_COUNT = 340
_SENTENCE_SAMPLES = 2 * SAMPLE_RATE  # about as long as those of the paper's corpus


@dataclass(frozen=True)
class SubjectResult:
    selections: list[FeatureSelection]  # for each of SNRS_DB
    scores: dict[str, dict[str, MatchScore]]  # by condition, then by method
    calibration: Calibration  # of the default estimator


def evaluate_subject(
    path: Path, train_speech: Sequence[np.ndarray], test_speech: Sequence[np.ndarray], scale: float, seed: int
) -> SubjectResult:
    """Run every condition on one SOFA file. `scale` multiplies the number of trials."""
    rng = np.random.default_rng(seed)
    measured = read_sofa(path)
    count = len(measured.directions)
    require(count == _CIPIC_DIRECTION_COUNT, f"{path} has {count} directions, not CIPIC's {_CIPIC_DIRECTION_COUNT}")
    hrirs = MeasuredHrirs.from_measurement(measured).select_directions(_TEMPLATE_INDICES)
    array_response = measured.to_array_response()
    sentences = [_draw_sentence(train_speech[i], rng) for i in rng.integers(len(train_speech), size=_SENTENCE_COUNT)]
    selections = [
        select_features(hrirs, sentences, snr_db, max(round(4 * scale), 2), rng) for snr_db in SNRS_DB.values()
    ]

    def make_methods(templates: MeasuredHrirs) -> list[TemplateMatcher]:
        default = make_spatial_model(templates, path.stem, "covariance")
        published = make_spatial_model(templates, path.stem, "published", selections)
        return [
            create_matcher(default),
            create_matcher(published),
            create_fixed_bands_baseline(templates),
            CorrelationBaseline(templates),
        ]

    def score_methods(methods: list[TemplateMatcher], indices: np.ndarray, condition: AcousticCondition) -> dict:
        conditions = [(index, condition) for index in indices]
        scores = score_utterances(methods, hrirs, array_response, test_speech, conditions, rng)
        return dict(zip(METHODS, scores, strict=False))

    # The directions are split in a checkerboard pattern: one half is tested, and the other is the off-grid templates.
    all_indices = np.arange(len(hrirs.directions))
    is_template = (all_indices // _POLAR_ANGLE_COUNT + all_indices) % 2 == 0
    test_indices = rng.choice(all_indices[~is_template], _TEST_DIRECTION_COUNT, replace=False)
    test_indices = np.resize(test_indices, max(round(2 * _TEST_DIRECTION_COUNT * scale), 10))
    on_grid = make_methods(hrirs)
    off_grid = make_methods(hrirs.select_directions(is_template))

    scores = {name: score_methods(on_grid, test_indices, AcousticCondition(snr_db)) for name, snr_db in SNRS_DB.items()}
    for name, condition in MISMATCHED_CONDITIONS.items():
        default, published, *_ = off_grid if name == _OFF_GRID else on_grid
        scores[name] = score_methods([default, published], test_indices[:_TEST_DIRECTION_COUNT], condition)

    uncalibrated = make_spatial_model(hrirs, path.stem, "covariance")
    model = calibrate_spatial_model(uncalibrated, hrirs, array_response, sentences, max(round(200 * scale), 20), rng)
    return SubjectResult(selections, scores, model.info.calibration)


def _draw_sentence(recording: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    start = rng.integers(max(len(recording) - _SENTENCE_SAMPLES, 1))
    return normalize_power(recording[start : start + _SENTENCE_SAMPLES])
