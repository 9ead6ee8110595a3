"""Confidence calibration: logistic regression on whether each validation estimate is correct."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from tragus.estimators.gate import Gate
from tragus.estimators.peaks import decode_peak_sequence
from tragus.geometry import compute_endfire_proximity
from tragus.models.confidence import UNCALIBRATED, Calibration, compute_logit
from tragus.models.tflite import Gating, ModelInfo
from tragus_training.data.dataset import Dataset
from tragus_training.evaluation.scoring import match_talkers

# The VAD thresholds of a newly trained network, chosen on the validation scenes of the bundled recipes.
_INITIAL_GATING = Gating(speech_on=1.0, speech_off=-2.0)

_L2_PENALTY = 1 / 500  # keeps the slopes finite when every estimate is correct
_COEFFICIENT_BOUNDS = (-50, 50)
_MAX_AXIS_LOSS = 0.6


def fit_calibration(masses: np.ndarray, covariates: np.ndarray, is_correct: np.ndarray) -> Calibration:
    """Fit the terms of `confidence` to the (estimates,) peak probability masses and one further covariate."""
    rows = [
        (compute_logit(mass), covariate, 1, 0, correct)
        for mass, covariate, correct in zip(masses, covariates, is_correct, strict=True)
    ]
    (slope, covariate_slope, offset), _ = _fit_logistic(rows, UNCALIBRATED, axis_loss_bounds=(0, 0))
    return slope, covariate_slope, offset


def calibrate_confidence(info: ModelInfo, outputs: Iterable[np.ndarray], dataset: Dataset) -> ModelInfo:
    """Return `info` with both talkers' confidence fitted to a compact network's `outputs` for each scene."""
    info = replace(info, gating=_INITIAL_GATING)
    main_rows: list[tuple[float, ...]] = []
    second_rows: list[tuple[float, ...]] = []
    for scene_index, scene_outputs in enumerate(outputs):
        truth = dataset.read_truth(scene_index)
        scene_peaks = decode_peak_sequence(scene_outputs, info.azimuths_deg)
        main_correct = match_talkers(np.array([peaks.main_deg for peaks in scene_peaks]), truth)
        second_correct = match_talkers(np.array([peaks.second_deg for peaks in scene_peaks]), truth)
        gate = Gate(info)
        for block_index, peaks in enumerate(scene_peaks):
            talker_count = len(gate.select_candidates(peaks))
            if talker_count > 0:
                regressors = compute_logit(peaks.mass), peaks.speech_logit, 1, -1 / gate.peak_age
                main_rows.append((*regressors, compute_endfire_proximity(peaks.main_deg), main_correct[block_index]))
            if talker_count > 1:
                nearness = compute_endfire_proximity(peaks.second_deg)
                second_rows.append((peaks.second_logit, 1, nearness, second_correct[block_index]))

    main_prior = (*UNCALIBRATED, 0)  # the last coefficient is the onset penalty
    coefficients, axis_loss = _fit_logistic(main_rows, main_prior, axis_loss_bounds=(0, _MAX_AXIS_LOSS))
    slope, speech_slope, offset, onset_penalty = coefficients

    # The endfire loss depends on the device, so the second talker shares the main talker's.
    (second_slope, second_offset), _ = _fit_logistic(second_rows, (1, 0), axis_loss_bounds=(axis_loss, axis_loss))
    gating = replace(
        info.gating,
        second_slope=second_slope,
        second_offset=second_offset,
        onset_penalty=onset_penalty,
        axis_loss=axis_loss,
    )
    return replace(info, calibration=(slope, speech_slope, offset), gating=gating)


def _fit_logistic(
    rows: Sequence[tuple[float, ...]], prior: tuple[float, ...], axis_loss_bounds: tuple[float, float]
) -> tuple[list[float], float]:
    """Fit P(correct) = logistic(regressors @ coefficients) * (1 - axis_loss * nearness), regularized toward `prior`.

    Each row is (*regressors, nearness to endfire, is_correct). Returns the coefficients and the axis loss.
    """
    table = np.reshape(rows, (-1, len(prior) + 2))
    regressors, nearness, is_correct = table[:, :-2], table[:, -2], table[:, -1]

    def compute_cost(parameters: np.ndarray) -> float:
        coefficients, axis_loss = parameters[:-1], parameters[-1]
        probability = special.expit(regressors @ coefficients) * (1 - axis_loss * nearness)
        log_likelihood = np.log(np.where(is_correct, probability, 1 - probability) + 1e-9).sum()
        return float(_L2_PENALTY * np.square(coefficients - prior).sum() - log_likelihood)

    bounds = [*[_COEFFICIENT_BOUNDS] * len(prior), axis_loss_bounds]
    solution = optimize.minimize(compute_cost, [*prior, axis_loss_bounds[0]], bounds=bounds)
    *coefficients, axis_loss = solution.x.round(3).tolist()
    return coefficients, axis_loss
