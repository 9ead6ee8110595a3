"""Algorithm 1 of Wu et al. (2016): ranks features by mutual information with elevation, and selects the best prefix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tragus.estimators.spatial.composite import (
    compute_cues,
    compute_template_cues,
    find_voiced_frames,
    sum_frame_statistics,
    to_coordinates,
)
from tragus.estimators.spatial.stft import TEMPLATE_HOP_SIZE, compute_covariances, compute_spectra
from tragus.models.spatial import TEMPLATE_BIN_COUNT
from tragus_training.acoustics.array_response import compute_angular_distance_deg, compute_lateral_deg
from tragus_training.spatial.hrirs import MeasuredHrirs

FEATURE_COUNTS = np.append(
    np.arange(10, 2 * TEMPLATE_BIN_COUNT, 10), 2 * TEMPLATE_BIN_COUNT
)  # the candidate lengths of the feature vector
_PLANE_WIDTH_DEG = 5  # of lateral angle: within one sagittal plane only the elevation differs
_MIN_DIRECTIONS_PER_PLANE = 4
_MIN_EXPONENT = -30  # keeps a Parzen window above 0, for the logarithm
_DENSITY_GRID = np.linspace(-3, 3, 48, dtype=np.float32)  # in standard deviations of a feature
_MAX_QUERY_COUNT = 2_000


@dataclass(frozen=True)
class FeatureSelection:
    """The result for one SNR."""

    voiced_snr_db: float  # as the estimator measures it
    information_bits: np.ndarray  # (planes, features)
    errors_deg: np.ndarray  # for each of FEATURE_COUNTS

    @property
    def feature_indices(self) -> tuple[int, ...]:
        """The most informative features, as many as minimize the error."""
        return tuple(_rank_features(self.information_bits)[: FEATURE_COUNTS[self.errors_deg.argmin()]].tolist())


def select_features(
    hrirs: MeasuredHrirs, speech: Sequence[np.ndarray], snr_db: float, repeat_count: int, rng: np.random.Generator
) -> FeatureSelection:
    """Select on `repeat_count` utterances from every direction, in independent white noise."""
    features, voiced_snr_db = _simulate_features(hrirs, speech, snr_db, repeat_count, rng)
    planes = np.rint(compute_lateral_deg(hrirs.directions) / _PLANE_WIDTH_DEG)
    masks = [planes == plane for plane in np.unique(planes)]
    bits = np.array([compute_mutual_information(features[m]) for m in masks if m.sum() >= _MIN_DIRECTIONS_PER_PLANE])
    return FeatureSelection(voiced_snr_db, bits, _compute_errors_deg(hrirs, features, _rank_features(bits), rng))


def compute_mutual_information(features: np.ndarray) -> np.ndarray:
    """Evaluate equation 4 for each of (classes, repeats, features), with Parzen windows after Kwak and Choi (2002)."""
    phasors = np.exp(1j * features[..., :TEMPLATE_BIN_COUNT])
    centred_phases = np.angle(phasors * phasors.sum(axis=(0, 1)).conj())  # so that they seldom wrap
    values = np.concatenate([centred_phases, features[..., TEMPLATE_BIN_COUNT:]], axis=-1)
    standardized = (values - values.mean(axis=(0, 1))) / (values.std(axis=(0, 1)) + 1e-9)
    clipped = standardized.clip(_DENSITY_GRID[0], _DENSITY_GRID[-1])

    class_count, repeat_count, _ = features.shape
    width = np.float32(1 / np.log(class_count * repeat_count))
    exponents = -0.5 * np.square((clipped[..., None] - _DENSITY_GRID) / width)
    conditional = np.exp(np.maximum(exponents, _MIN_EXPONENT)).sum(axis=1)  # (classes, features, grid)
    conditional /= conditional.sum(axis=-1, keepdims=True)
    marginal = conditional.mean(axis=0)
    return (conditional * np.log2(conditional / marginal)).sum(axis=-1).mean(axis=0)


def _rank_features(information_bits: np.ndarray) -> np.ndarray:
    return np.argsort(-information_bits.mean(axis=0), kind="stable")


def _simulate_features(
    hrirs: MeasuredHrirs, speech: Sequence[np.ndarray], snr_db: float, repeat_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return (directions, repeats, features) by equation 1, in the STFT domain, and the voiced frames' median SNR."""
    sources = [compute_spectra(utterance[None])[0] for utterance in speech]  # each (frames, BINS)
    source_powers = [np.square(np.abs(source)) for source in sources]
    noise = compute_spectra(rng.standard_normal((2, TEMPLATE_HOP_SIZE * (2 * max(map(len, sources)) + 4)), np.float32))
    noise /= np.sqrt(np.square(np.abs(noise)).sum(axis=(0, 2)).mean())  # to a mean frame power of 1
    power_gains = np.square(np.abs(hrirs.spectra)).sum(axis=1)  # (directions, BINS), over both channels

    sums = np.empty((5, len(power_gains), repeat_count, TEMPLATE_BIN_COUNT), np.float32)
    for direction, repeat in np.ndindex(len(power_gains), repeat_count):
        utterance = rng.integers(len(sources))
        noise_start = rng.integers(noise.shape[1] // 2)
        frame_powers = source_powers[utterance] @ power_gains[direction]
        scale = 10 ** (snr_db / 10) / frame_powers.mean()
        is_voiced = find_voiced_frames(frame_powers * scale + 1, 1, frame_powers.max() * scale)
        is_voiced[frame_powers.argmax()] = True
        responses = hrirs.spectra[direction, :, None] * np.float32(np.sqrt(scale))
        noisy = responses * sources[utterance][is_voiced] + noise[:, noise_start : noise_start + is_voiced.sum()]
        sums[:, direction, repeat] = sum_frame_statistics(compute_covariances(noisy))

    *_, power_sums, frame_counts = sums
    voiced_powers = power_sums.sum(axis=-1) / frame_counts[..., 0]
    return compute_cues(sums), float(10 * np.log10(np.median(voiced_powers)))


def _compute_errors_deg(
    hrirs: MeasuredHrirs, features: np.ndarray, ranking: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the nearest template's mean error for each prefix of `ranking` in FEATURE_COUNTS."""
    direction_count, repeat_count, _ = features.shape
    query_indices = rng.permutation(direction_count * repeat_count)[:_MAX_QUERY_COUNT]
    queries = features.reshape(-1, 2 * TEMPLATE_BIN_COUNT)[query_indices]
    true_directions = hrirs.directions[query_indices // repeat_count]
    templates = compute_template_cues(hrirs.spectra)

    errors_deg = []
    distances = np.zeros((len(queries), len(templates)), np.float32)  # squared, without each query's own norm
    for added_indices in np.split(ranking, FEATURE_COUNTS[:-1]):
        points = to_coordinates(templates, added_indices)
        distances += np.square(points).sum(axis=1) - 2 * to_coordinates(queries, added_indices) @ points.T
        errors_deg.append(
            compute_angular_distance_deg(hrirs.directions[distances.argmin(axis=1)], true_directions).mean()
        )
    return np.array(errors_deg)
