"""`tragus fit --3d`: a model of azimuth and elevation from a head's measured HRIRs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import fft
from tqdm import tqdm

from tragus.audio.channels import Channels
from tragus.estimators.spatial.estimator import create_matcher
from tragus.framing import SAMPLE_RATE
from tragus.models.confidence import TOLERANCE_DEG
from tragus.models.description import Geometry
from tragus.models.spatial import EstimatorName, NoiseLevel, SpatialInfo, SpatialModel
from tragus_training.acoustics.array_response import TAP_COUNT, ArrayResponse, estimate_itds_s, simulate_rigid_sphere
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.learning.calibration import fit_calibration
from tragus_training.sounds.sampler import SourceSampler
from tragus_training.spatial.hrirs import MeasuredHrirs, check_coverage, subsample_directions
from tragus_training.spatial.information import FeatureSelection, select_features
from tragus_training.spatial.trials import MatchScore, draw_conditions, score_utterances

_SNRS_DB = (0, 10, 20, 30)  # the published estimator selects its features separately at each
_UTTERANCE_COUNT = 30
_UTTERANCE_SAMPLES = 2 * SAMPLE_RATE

# The counts at a dataset scale of 1, and their minima.
_REPEAT_COUNT = 3
_MIN_REPEAT_COUNT = 2
_TRIAL_COUNT = 500
_MIN_TRIAL_COUNT = 20

# Model mismatch during calibration.
_DROPPED_TEMPLATE_FRACTION = 0.25
_TRIALS_PER_SPHERE_TRIAL = 12
_SPHERE_DIAMETER_M = 0.17


def fit_spatial_model(
    sofa_path: Path,
    receivers: Channels | None,
    sources: SourceSampler,
    name: str,
    estimator: EstimatorName,
    dataset_scale: float,
) -> tuple[SpatialModel, MatchScore]:
    """Build and calibrate a model, and return it with its results on held-out trials."""
    rng = np.random.default_rng(0)
    measurement = read_sofa(sofa_path, receivers)
    hrirs = subsample_directions(MeasuredHrirs.from_measurement(measurement))
    check_coverage(hrirs, measurement.name)
    training_speech = [sources.sample_utterance(_UTTERANCE_SAMPLES, rng) for _ in range(_UTTERANCE_COUNT)]
    test_speech = [sources.sample_utterance(_UTTERANCE_SAMPLES, rng) for _ in range(_UTTERANCE_COUNT)]

    selections = []
    if estimator == "published":
        repeat_count = max(round(_REPEAT_COUNT * dataset_scale), _MIN_REPEAT_COUNT)
        selections = [
            select_features(hrirs, training_speech, snr_db, repeat_count, rng) for snr_db in tqdm(_SNRS_DB, "SNRs")
        ]
    model = make_spatial_model(hrirs, name, estimator, selections, f"the head of {measurement.name}, in 3-D")

    response = measurement.to_array_response()
    trial_count = max(round(_TRIAL_COUNT * dataset_scale), _MIN_TRIAL_COUNT)
    model = calibrate_spatial_model(model, hrirs, response, training_speech, trial_count, rng)
    (result,) = score_utterances(
        [create_matcher(model)], hrirs, response, test_speech, draw_conditions(hrirs, trial_count // 2, rng), rng
    )
    return model, result


def make_spatial_model(
    hrirs: MeasuredHrirs,
    name: str,
    estimator: EstimatorName,
    selections: Sequence[FeatureSelection] = (),
    description: str = "",
) -> SpatialModel:
    """Make an uncalibrated model whose templates are `hrirs`, with the features selected at each SNR."""
    itds_s = estimate_itds_s(fft.rfft(hrirs.responses[::3], 2 * TAP_COUNT))  # a third suffice to find the maximum
    geometry = Geometry("head", description or name, float(np.percentile(np.abs(itds_s), 99)))
    levels = tuple(NoiseLevel(round(selection.voiced_snr_db, 2), selection.feature_indices) for selection in selections)
    info = SpatialInfo(name, geometry, estimator, levels)
    return SpatialModel(info, hrirs.directions, np.ascontiguousarray(hrirs.spectra, np.complex64))


def calibrate_spatial_model(
    model: SpatialModel,
    hrirs: MeasuredHrirs,
    response: ArrayResponse,
    speech: Sequence[np.ndarray],
    trial_count: int,
    rng: np.random.Generator,
) -> SpatialModel:
    """Return `model` with its confidence fitted to its accuracy under model mismatch.

    Real talkers lie between the templates, so some templates are dropped. A device may differ from its measurement,
    so some trials are rendered with a rigid sphere.
    """
    is_kept = rng.random(len(hrirs.directions)) > _DROPPED_TEMPLATE_FRACTION
    sparse_model = replace(model, directions=model.directions[is_kept], responses=model.responses[is_kept])
    sphere_hrirs = MeasuredHrirs(
        hrirs.directions, simulate_rigid_sphere(_SPHERE_DIAMETER_M).get_responses(hrirs.directions)
    )
    results = []
    for rendered_hrirs, count in ((hrirs, trial_count), (sphere_hrirs, trial_count // _TRIALS_PER_SPHERE_TRIAL)):
        results += score_utterances(
            [create_matcher(sparse_model)], rendered_hrirs, response, speech, draw_conditions(hrirs, count, rng), rng
        )

    masses = np.concatenate([result.masses for result in results])
    residuals = np.concatenate([result.residuals for result in results])
    is_correct = np.concatenate([result.sphere_error_deg for result in results]) <= TOLERANCE_DEG
    return replace(model, info=replace(model.info, calibration=fit_calibration(masses, residuals, is_correct)))
