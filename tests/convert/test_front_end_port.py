"""A port of steps 2 to 9 of docs/fixed-point.md to int64 NumPy, from the exported C arrays."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from support.fixed_point import (
    FineStructure,
    NoiseFloor,
    compute_ccf_and_ild,
    compute_level,
    compute_local_features,
    compute_log2_q8,
    compute_similarity,
    normalize_covariance,
    round_shift,
    run_mask_network,
    saturate_int8,
)
from tragus.models.tflite import load_model
from tragus_convert.export import export_model
from tragus_convert.golden import compute_golden_vectors


def parse_c_arrays(path):
    """Return the integer arrays that the C source at `path` defines, without their prefix."""
    arrays = {}
    for name, dimensions, body in re.findall(r"tragus_(\w+)((?:\[\d+\])+)[^=;]*=([^;]*);", path.read_text()):
        shape = [int(length) for length in re.findall(r"\d+", dimensions)]
        arrays[name] = np.array(re.findall(r"-?\d+", body), int).reshape(shape)
    return SimpleNamespace(**arrays)


def remove_dc(channel):
    outputs = []
    output = 0
    for difference in np.diff(channel, prepend=channel[0]).tolist():
        output += difference - (output >> 7)
        outputs.append(output)
    return round_shift(np.array(outputs), 12)


def compute_covariances(samples, tables):
    """Return (blocks, frames, components, bins)."""
    channels = np.pad([remove_dc(channel) for channel in samples.T.astype(int)], [(0, 0), (256, 0)])
    frames = np.lib.stride_tricks.sliding_window_view(channels, 512, axis=1)[:, ::256]
    values = round_shift(frames * tables.window, 15)  # (real and imaginary, frames, 512)
    for cosines, sines in tables.twiddles.reshape(9, 2, 256):
        real, imaginary = values[..., :256] - values[..., 256:]
        rotated = round_shift(np.array([real * cosines - imaginary * sines, real * sines + imaginary * cosines]), 30)
        values = np.stack([values[..., :256] + values[..., 256:], rotated], axis=-1).reshape(values.shape)
    positive = values[..., tables.order[:256]]
    negative = values[..., tables.order[-np.arange(256)]]
    left_real, right_real = positive + negative
    minus_right_imaginary, left_imaginary = positive - negative
    covariances = [
        left_real**2 + left_imaginary**2,
        right_real**2 + minus_right_imaginary**2,
        right_real * left_real - minus_right_imaginary * left_imaginary,
        -minus_right_imaginary * left_real - right_real * left_imaginary,
    ]
    return (np.stack(covariances, axis=1) >> 8).reshape(-1, 4, 4, 256)


def compute_power(covariance):
    return covariance[..., 0, :] + covariance[..., 1, :]


def compute_excess_level(power, reference):
    return saturate_int8(np.maximum(compute_log2_q8(power) - compute_log2_q8(reference), 0) >> 5)


class ReferenceFrontEnd:
    def __init__(self, tables):
        self.tables = tables
        self.noise_floor = NoiseFloor()
        self.fine_structure = FineStructure(tables.gains)
        self.noise = np.zeros((4, 256), int)
        self.previous_weighted = np.zeros((4, 256), int)
        self.previous_level = self.peak_level = self.log_peak = 0

    def process_block(self, frames):
        """Return the CCF, ILD and levels for the (frames, components, bins) covariances."""
        gains = self.tables.gains
        mixture = frames.sum(axis=0)
        power = compute_power(mixture)
        floor = self.noise_floor.track_floor(power)
        shifts = np.where(compute_power(self.noise) > 8 * floor, 1, 4)
        self.noise += ((mixture - self.noise) >> shifts) * (power <= 4 * floor)
        direct = self.apply_mask(frames, floor)
        weightings = [
            compute_ccf_and_ild(covariance, min_power, gains, self.tables.steering)
            for covariance, min_power in ((mixture, 2**15), (direct, 2**20), (self.noise, 2**15))
        ]
        ccf, ild = (np.stack(arrays, axis=-1) for arrays in zip(*weightings, strict=True))

        log_powers = compute_log2_q8(compute_power(frames) @ gains.T)
        self.log_peak = max(self.log_peak - 32, log_powers.max())
        levels = [
            compute_excess_level(gains @ power, gains @ floor),
            compute_excess_level(gains @ compute_power(direct), 2**21),
            *self.fine_structure.compute_features(power),
            *ccf[..., :2].max(axis=0, initial=0).T,
            *saturate_int8(64 + ((log_powers - self.log_peak) >> 5)),
        ]
        return ccf, ild, np.transpose(levels)

    def apply_mask(self, frames, floor):
        """Update `normalized` and `mask_features`, and return the direct-path covariance."""
        self.normalized = np.array([normalize_covariance(frame) for frame in frames])
        self.mask_features = np.zeros((4, 14, 256), int)
        levels = compute_level(compute_power(frames))
        weighted = [self.previous_weighted]
        for frame, (features, level) in enumerate(zip(self.mask_features, levels, strict=True)):
            features[0] = self.tables.pitches
            features[1:3] = saturate_int8(level - compute_level([floor, compute_power(self.noise)]))
            features[3:5] = saturate_int8([level - self.peak_level, level - self.previous_level])
            features[5] = saturate_int8(levels[min(frame + 1, 3)] - level)
            features[6] = compute_similarity(self.normalized[frame], normalize_covariance(self.noise))
            self.previous_level = level
            self.peak_level = np.maximum(level, self.peak_level - 4)
            weighted.append(np.minimum(features[1] + 2, features[3] + 3).clip(0, 32) * self.normalized[frame] >> 10)
        self.previous_weighted = weighted[-1]
        weighted.append(weighted[-1])
        for frame, features in enumerate(self.mask_features):
            features[7:] = compute_local_features(self.normalized[frame], sum(weighted[frame : frame + 3]))
        mask = run_mask_network(self.mask_features, self.tables.cell_hidden, self.tables.cell_output[None])
        return (mask * self.normalized).sum(axis=0) >> 9


@pytest.mark.parametrize("name", ["head", "pair-58mm"])
def test_port_of_specification_reproduces_golden_vectors(name, tmp_path):
    model = load_model(name)
    export_model(model, tmp_path)
    tables = parse_c_arrays(tmp_path / "tragus_front_end.c")
    golden = compute_golden_vectors(model)
    front_end = ReferenceFrontEnd(tables)
    for index, frames in enumerate(compute_covariances(golden["golden_samples"], tables)):
        for key, actual in zip(("ccf", "ild", "levels"), front_end.process_block(frames), strict=True):
            np.testing.assert_array_equal(actual, golden[f"golden_{key}"][index], f"{key} of block {index}")
        if index == golden["golden_probe"]:
            np.testing.assert_array_equal(front_end.normalized, golden["golden_units"])
            np.testing.assert_array_equal(front_end.mask_features, golden["golden_cues"])
    assert index + 1 == golden["golden_updates"]
