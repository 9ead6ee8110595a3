"""A port of "The own voice" in docs/fixed-point.md to int64 NumPy, from the exported constants.

It takes only each frame's covariance from the product.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from support.fixed_point import (
    FineStructure,
    NoiseFloor,
    compute_level,
    compute_local_features,
    compute_log2_q8,
    normalize_covariance,
    run_mask_network,
    saturate_int8,
)
from tragus.dsp.spectral_stage import SpectralStage
from tragus.features.mask_features import LOG_FREQUENCIES_Q4
from tragus.models.tflite import load_model
from tragus_convert.own_voice import collect_own_voice_constants, compute_own_voice_vectors, make_example_voice

INACTIVE_LOGIT = -(2**31)


def compress_range(values):
    return saturate_int8((compute_log2_q8(values + 4) - 512) >> 4)


def remove_prefix(constants, prefix):
    return SimpleNamespace(**{name.removeprefix(prefix): np.int64(value) for name, value in constants.items()})


class ReferenceDetector:
    """Steps A to G. `tables` holds the exported constants under their C names."""

    def __init__(self, tables):
        self.tables = tables
        self.bin_counts = np.diff(tables.band_edges)
        bins = np.arange(256)
        is_in_band = (tables.band_edges[:-1, None] <= bins) & (bins < tables.band_edges[1:, None])
        self.fine_structure = FineStructure(1_024 * is_in_band)
        self.mixture_noise = NoiseFloor()
        self.residual_noise = NoiseFloor()
        self.averages = {"presence": np.zeros((3, 32), int), "partner": np.zeros((3, 32), int)}
        self.features = np.zeros(101, int)
        self.srp_map = np.zeros(61, int)
        self.extra_depths = np.zeros(32, int)
        self.previous_weighted = np.zeros((4, 256), int)
        self.hangover = self.adapted_frame_count = self.previous_block_level = 0
        self.previous_mixture = self.mixture_peak = self.previous_residual = self.residual_peak = 0

    def process_block(self, frames):
        """Return both logits for the (frames, components, bins) covariances."""
        self.update_activity_features(frames.sum(axis=0))
        own_logit = self.run_classifier("presence", self.features[:42])
        if own_logit > 0 and self.hangover == 0:
            self.srp_map[:] = 0
            self.averages["partner"][:] = 0
        self.hangover = 14 if own_logit > 0 else max(self.hangover - 1, 0)
        if self.hangover == 0:
            return own_logit, INACTIVE_LOGIT
        normalized = np.array([normalize_covariance(frame) for frame in frames])
        self.update_mask_features(frames, normalized, own_logit > 0)
        self.update_double_talk_features(self.apply_mask(normalized))
        return own_logit, self.run_classifier("partner", self.features)

    def sum_bands(self, values):
        return np.add.reduceat(values.reshape(-1, 256).sum(axis=0), self.tables.band_edges)[:-1]

    def compute_residual(self, covariance):
        return np.maximum(((covariance >> 5) * self.tables.null).sum(axis=-2) >> 9, 0)

    def compute_band_snr(self, power, floor):
        return saturate_int8(compute_level(self.sum_bands(power)) - compute_level(self.sum_bands(floor))) >> 1

    def run_classifier(self, name, features):
        def apply_layer(layer, inputs):
            weights = getattr(self.tables, f"{name}_{layer}_weights")[:, : len(inputs)]
            return (getattr(self.tables, f"{name}_{layer}_biases") + weights @ inputs) >> 10

        averages = self.averages[name]
        averages += (np.maximum(apply_layer("input", features << 3), 0) - averages) >> np.array([[0], [1], [3]])
        return apply_layer("output", np.maximum(apply_layer("mixing", averages.ravel()), 0))[0]

    def update_activity_features(self, mixture):
        power = mixture[0] + mixture[1]
        level = compute_level(power)
        self.residual = self.compute_residual(mixture)
        self.floor = self.mixture_noise.track_floor(power)
        self.residual_floor = self.residual_noise.track_floor(self.residual)
        rise = saturate_int8(level - self.previous_block_level)
        self.previous_block_level = level
        self.depth = saturate_int8(level - compute_level(self.residual))
        activity = (level - compute_level(self.floor) - 16).clip(0, 32)
        weight = self.sum_bands(activity) + 2 * self.bin_counts
        self.features[:42] = np.hstack(
            [
                self.compute_band_snr(power, self.floor),
                self.compute_band_snr(self.residual, self.residual_floor),
                2 * self.sum_bands(activity) // self.bin_counts,
                2 * self.sum_bands(activity * (self.depth - self.tables.diffuse_depth).clip(-56, 56)) // weight,
                self.sum_bands(activity * rise) // weight,
                self.tables.size,
                self.tables.enrolled_depth,
            ]
        )

    def update_mask_features(self, frames, normalized, is_own_voice):
        self.mask_features = np.zeros((4, 20, 256), int)
        residual_levels = compute_level(self.compute_residual(frames))
        weighted = [self.previous_weighted]
        for frame, features in enumerate(self.mask_features):
            mixture = compute_level(frames[frame, 0] + frames[frame, 1])
            residual = residual_levels[frame]
            features[:4] = LOG_FREQUENCIES_Q4, np.full(256, self.tables.size), self.tables.diffuse_depth, self.depth
            features[4] = saturate_int8(mixture - residual)
            features[5] = 12 + (self.extra_depths.repeat(8) >> 6)
            reverberation = np.maximum(self.mixture_peak, mixture - 12) - features[2] - features[5]
            features[6] = saturate_int8(residual - reverberation)
            features[7] = saturate_int8(residual - (compute_level(self.residual_floor) - 16))
            features[8:10] = saturate_int8([residual - self.residual_peak, residual - self.previous_residual])
            features[10] = saturate_int8(residual_levels[min(frame + 1, 3)] - residual)
            features[11:13] = saturate_int8([mixture - self.mixture_peak, mixture - self.previous_mixture])
            self.previous_mixture = mixture
            self.previous_residual = residual
            self.mixture_peak = np.maximum(mixture, self.mixture_peak - 4)
            self.residual_peak = np.maximum(residual, self.residual_peak - 4)
            if is_own_voice:
                steps = np.where(features[6] < 0, 2, -1) * (self.mixture_peak > compute_level(self.floor) + 16)
                step_size = 6 if self.adapted_frame_count < 96 else 1
                self.extra_depths = (self.extra_depths + step_size * steps.reshape(32, 8).sum(axis=1)).clip(0, 6_144)
                self.adapted_frame_count += 1
            weights = np.min([features[6] - 8, features[7] - 8, features[8] + 8], axis=0).clip(0, 32)
            weighted.append(weights * normalized[frame] >> 10)
        self.previous_weighted = weighted[-1]
        weighted.append(weighted[-1])
        for frame, features in enumerate(self.mask_features):
            features[13:] = compute_local_features(normalized[frame], sum(weighted[frame : frame + 3]))

    def apply_mask(self, normalized):
        """Update `external_covariance`, and return the (frames, bins) mask."""
        tables = self.tables
        outputs = run_mask_network(self.mask_features, tables.weigher_hidden, tables.weigher_output)
        mask, own_fraction, diffuse_fraction = outputs.swapaxes(0, 1)
        own = (mask * own_fraction >> 10).sum(axis=0) * tables.voice_cells
        diffuse = (mask * diffuse_fraction >> 10).sum(axis=0) * tables.diffuse_cells
        self.external_covariance = ((mask[:, None] * normalized).sum(axis=0) - own - diffuse) >> 13
        return mask

    def update_double_talk_features(self, mask):
        srp = (self.external_covariance * self.tables.beams).sum(axis=(1, 2)) >> 14
        srp -= srp.sum() // 61
        srp_at_peak = srp[self.srp_map.argmax()]
        self.srp_map += srp - (self.srp_map >> 3)
        features = self.mask_features.swapaxes(0, 1)
        excess = np.minimum(features[7] - 16, features[6] - 12)
        unnulled_excess = np.minimum(excess, 32 + features[2] - features[4])
        self.features[42:] = np.hstack(
            [
                compress_range(self.sum_bands(excess.clip(0, 48)) // self.bin_counts),
                compress_range(self.sum_bands(unnulled_excess.clip(0, 48)) // self.bin_counts),
                compress_range((self.sum_bands(mask) // self.bin_counts) >> 2),
                self.sum_bands(features[5, 0]) // self.bin_counts,
                *self.fine_structure.compute_features(self.residual),
                compress_range(np.array([max(srp_at_peak, 0) >> 6, srp.max() >> 6, max(self.srp_map.max(), 0) >> 8])),
            ]
        )


@pytest.mark.parametrize("name", ["head", "pair-58mm"])
def test_port_of_specification_reproduces_golden_vectors(name):
    info = load_model(name).info
    own_voice = make_example_voice(info)
    vectors = compute_own_voice_vectors(info, own_voice)
    golden = remove_prefix(vectors, "golden_own_")
    detector = ReferenceDetector(remove_prefix(collect_own_voice_constants(info, own_voice), "own_"))
    for index, spectrum in enumerate(SpectralStage().iterate_spectra(vectors["golden_own_samples"])):
        logits = detector.process_block(spectrum.pairs[0]["frame_covariances"][0])
        np.testing.assert_array_equal(detector.features, golden.cues[index])
        np.testing.assert_array_equal(detector.srp_map, golden.evidence[index])
        np.testing.assert_array_equal(logits, golden.logits[index])
        if index == golden.probe:
            np.testing.assert_array_equal(detector.mask_features, golden.cell_cues)
            np.testing.assert_array_equal(detector.external_covariance, golden.view)

    # The vectors reach every branch: single-talk, barge-in at -45 degrees, the hangover's end, and full scale.
    own_logits, double_talk_logits = golden.logits.T
    assert own_logits[16] > 0 > double_talk_logits[16]
    assert double_talk_logits[golden.probe - 6 : golden.probe + 6].max() > 256
    assert 3 * golden.evidence[golden.probe].argmax() - 90 == pytest.approx(-45, abs=6)
    assert INACTIVE_LOGIT in double_talk_logits[golden.probe :]
    assert double_talk_logits[-1] > INACTIVE_LOGIT
