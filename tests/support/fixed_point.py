"""The formulas of docs/fixed-point.md in int64 NumPy, as an independent reference for the compiled kernels."""

import numpy as np

from tragus.dsp.fixed_point import INVERSE_EXP2_Q15, LOG2_FRACTION_Q8, SIGMOID_Q10


def compute_log2_q8(values):
    values = np.maximum(values, 1)
    bit_lengths = np.searchsorted(1 << np.arange(63), values, "right")
    return ((bit_lengths - 1) << 8) + LOG2_FRACTION_Q8[(values << (63 - bit_lengths) >> 54) & 255]


def compute_level(power):
    return compute_log2_q8(power) >> 5


def saturate_int8(values):
    return np.clip(values, -127, 127)


def round_shift(values, bit_count):
    return (values + (1 << (bit_count - 1))) >> bit_count


def normalize_covariance(covariance):
    log_power_q8 = compute_log2_q8(covariance[0] + covariance[1])
    return (covariance >> np.maximum((log_power_q8 >> 8) - 15, 0)) * INVERSE_EXP2_Q15[log_power_q8 & 255] >> 16


def compute_similarity(first, second):
    products = first * second
    return saturate_int8(((products[0] + products[1] + 2 * (products[2] + products[3])) >> 20) - 128)


def sum_neighbours(values, radius):
    """Sum each bin with the `radius` bins to either side of it, along the last axis."""
    return np.apply_along_axis(np.convolve, -1, values, np.ones(2 * radius + 1, int), "same")


def compute_local_features(normalized, weighted_sum):
    """Return one frame's (7, bins) coherence features, from the sum of three frames' weighted covariances."""
    narrow = sum_neighbours(weighted_sum, 1)
    activity = (compute_log2_q8(2**13 + narrow[:2].sum()) >> 3) - 528
    features = [np.full(256, activity)]
    for sums, prior in ((narrow, 256), (sum_neighbours(weighted_sum, 7), 512)):
        inverse = 2**24 // (sums[0] + sums[1] + prior)
        mean = (sums + np.array([[prior // 2], [prior // 2], [0], [0]])) * inverse >> 10
        weight = saturate_int8(128 - (prior * inverse >> 16))
        features += [weight, compute_similarity(mean, mean), compute_similarity(normalized, mean)]
    return np.array(features)


def run_mask_network(features, hidden_weights, output_weights):
    """Return the Q10 (frames, outputs, bins) for (frames, features, bins). Each weight row ends with its bias."""
    activations = np.maximum(hidden_weights[:, :-1] @ features + hidden_weights[:, -1:], 0) >> 6
    logits = output_weights[:, :-1] @ activations + output_weights[:, -1:]
    return SIGMOID_Q10[saturate_int8(logits >> 8) + 128].astype(int)


def compute_ccf_and_ild(covariance, min_power, gains, steering):
    """Return the (lags, bands) CCF and the (bands,) ILD, for (bands, bins) `gains` and (bins, 2, lags) `steering`."""
    log_left, log_right = compute_log2_q8(covariance[:2] @ gains.T + min_power)
    log_mean = (log_left + log_right)[:, None] >> 1
    filtered = gains * covariance[2:, None] >> ((log_mean >> 8) - 15)
    cross_q14 = round_shift(filtered * INVERSE_EXP2_Q15[log_mean & 255], 16)
    ccf = round_shift(np.einsum("pbk,kpl->lb", cross_q14, steering), 21)
    return saturate_int8(ccf), saturate_int8(round_shift(log_right - log_left, 5))


class NoiseFloor:
    def __init__(self):
        self.block_index = 0
        self.smoothed = None
        self.minima = {}

    def track_floor(self, power):
        is_first_block = self.block_index == 0
        self.smoothed = power if is_first_block else np.minimum((self.smoothed + power) >> 1, power + (power >> 1))
        slot = self.block_index // 6 % 4
        self.minima[slot] = np.minimum(self.minima[slot], self.smoothed) if self.block_index % 6 else self.smoothed
        self.block_index += 1
        return np.min(list(self.minima.values()), axis=0)


class FineStructure:
    def __init__(self, gains):
        self.gains = gains
        self.previous = np.zeros(256, int)
        self.average = np.zeros(256, int)

    def compute_features(self, power):
        """Return (3, bands)."""
        log_power_q8 = compute_log2_q8(power)
        structure = np.pad((log_power_q8 - sum_neighbours(log_power_q8, 3) // 7)[3:-3], 3)
        sums = structure * np.array([structure, self.previous, self.average]) @ self.gains.T
        self.average += (self.previous - self.average) >> 2
        self.previous = structure
        magnitudes = (compute_log2_q8(np.abs(sums) // self.gains.sum(axis=1) + 2**14) - 3_584) >> 4
        return saturate_int8(np.where(sums > 0, magnitudes, -magnitudes))
