"""Diffuse noise, point-source noise and motor ego-noise.

Each is the (channels, bins) spectrum of a whole scene, so its reverberation is circular and has no onset.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from tragus.framing import HOP_S, HOP_SIZE, SAMPLE_RATE
from tragus_training.acoustics.array_response import DIRECTION_GRID, POLAR_COUNT, ArrayResponse, sample_directions
from tragus_training.acoustics.room import Room
from tragus_training.scenes.conditions import Conditions
from tragus_training.scenes.renderer import simulate_response
from tragus_training.sounds.primitives import make_time_axis_s, mix_into, normalize_power, sample_log_uniform
from tragus_training.sounds.sampler import SourceSampler

_QUIET_SNR_DB = 40.0  # the nominal SNR of a scene with only microphone self-noise
_LOW_CUT_HZ = 40  # noise below it masks no speech, and must not count in the SNR
_DECORRELATOR_TAPS = 4_096


class BackgroundNoise(NamedTuple):
    spectrum: np.ndarray  # (channels, bins)
    dominant_type: str  # quiet, diffuse or point
    snr_db: float  # for speech of unit power


def draw_background_noise(
    kind: str, room: Room, sampler: SourceSampler, conditions: Conditions, rng: np.random.Generator
) -> BackgroundNoise:
    probabilities = {"diffuse": conditions.diffuse_noise, "point": conditions.point_noise}
    if kind == "nobody":
        probabilities = {"diffuse": 0.35, "point": 0.95}
    elif kind == "overlap":
        probabilities = {"diffuse": 0.35, "point": 0.15}

    spectrum = np.zeros((count_channels(room.array_response), conditions.sample_count // 2 + 1), np.complex64)
    snrs_db = {"quiet": _QUIET_SNR_DB}
    for noise_type, draw_noise in (("diffuse", _draw_diffuse_noise), ("point", _draw_point_noise)):
        if rng.random() < probabilities[noise_type]:
            is_second = "diffuse" in snrs_db
            snrs_db[noise_type] = _draw_snr_db(kind, noise_type, conditions, rng) + (3 if is_second else 0)
            noise = draw_noise(room, sampler, conditions.sample_count, rng)
            spectrum += _normalize_spectrum(noise) * np.float32(10 ** (-snrs_db[noise_type] / 20))
    noise_power = sum(10 ** (-snr_db / 10) for snr_db in snrs_db.values())
    return BackgroundNoise(spectrum, min(snrs_db, key=snrs_db.__getitem__), float(-10 * np.log10(noise_power)))


def draw_motor_noise(yaw_deg: np.ndarray, room: Room, sampler: SourceSampler, rng: np.random.Generator) -> np.ndarray:
    """Return the spectrum of a motor that runs while the (hops,) `yaw_deg` changes, at an SNR of 3 to 20 dB."""
    speed_deg_s = np.abs(np.gradient(yaw_deg)) / HOP_S
    load = np.minimum(speed_deg_s / sample_log_uniform(rng, 10, 120), 1)
    sample_count = len(yaw_deg) * HOP_SIZE
    load = np.interp(np.arange(sample_count) / HOP_SIZE, np.arange(len(load)), load).astype(np.float32)
    dry = sampler.sample_motor_noise(load, rng)

    response = simulate_response(room, _draw_direction(0.5, rng), sample_log_uniform(rng, 0.02, 0.2))
    if rng.random() < 0.4:  # a structure-borne path, independent at each microphone
        ringing = rng.standard_normal((len(response), 64)) * np.exp(-np.arange(64) / rng.uniform(4, 20))
        mix_into(response, 24, normalize_power(ringing) * rng.uniform(0.02, 0.15))
    spectrum = _normalize_spectrum(fft.rfft(dry) * fft.rfft(response, sample_count))
    return spectrum * np.float32(np.sqrt(np.square(load).mean()) * 10 ** (-rng.uniform(3, 20) / 20))


def apply_diffuse_coherence(spectra: np.ndarray, array_response: ArrayResponse, directions: np.ndarray) -> np.ndarray:
    """Mix independent (channels, bins) `spectra` to the coherence of equal sources at (sources, 3) `directions`."""
    mixing = array_response.compute_diffuse_mixing(directions)  # (channels, channels, coarse bins)
    bin_count = spectra.shape[1]
    coarse_bins = np.arange(bin_count) * (mixing.shape[-1] - 1) // (bin_count - 1)
    return (mixing.take(coarse_bins, axis=-1) * spectra).sum(axis=1)


def count_channels(array_response: ArrayResponse) -> int:
    return array_response.responses.shape[-2]


def _draw_snr_db(kind: str, noise_type: str, conditions: Conditions, rng: np.random.Generator) -> float:
    if kind == "nobody":
        return rng.uniform(0, 30) if noise_type == "diffuse" else rng.uniform(-5, 5)
    snr_db = rng.uniform(*conditions.snr_db)
    if kind == "household":  # a home is usually quieter than a public space
        return snr_db + rng.uniform(0, 28)
    return snr_db + {"overlap": 5, "turning": 3, "words": 2}.get(kind, 0)


def _draw_direction(frontal_probability: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a unit vector from the frontal horizontal half-plane, or else from the whole sphere."""
    return DIRECTION_GRID[rng.integers(181), 0] if rng.random() < frontal_probability else sample_directions(1, rng)[0]


def _draw_diffuse_noise(room: Room, sampler: SourceSampler, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Spread decorrelated copies of one signal over the sphere, or over half of the horizontal plane."""
    dry = sampler.sample_ambience(sample_count, rng)
    directions = room.sample_diffuse_directions(int(rng.integers(20, 150)))
    if rng.random() < 0.5:
        directions = DIRECTION_GRID[rng.integers(181, size=len(directions)), rng.integers(2) * POLAR_COUNT // 2]
    decorrelators = np.zeros((count_channels(room.array_response), sample_count), np.float32)
    for start in rng.integers(sample_count - _DECORRELATOR_TAPS, size=rng.integers(2, 8)):
        decay = np.exp(-make_time_axis_s(_DECORRELATOR_TAPS) / rng.uniform(0.01, 0.1))
        mix_into(
            decorrelators, start, normalize_power(rng.standard_normal((len(decorrelators), _DECORRELATOR_TAPS)) * decay)
        )
    return apply_diffuse_coherence(fft.rfft(decorrelators) * fft.rfft(dry), room.array_response, directions)


def _draw_point_noise(room: Room, sampler: SourceSampler, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    dry = sampler.sample_interferer(sample_count, rng)
    if rng.random() < 0.35:  # switched on during the scene
        dry[: rng.integers(SAMPLE_RATE // 2, sample_count * 5 // 8)] = 0
    response = simulate_response(room, _draw_direction(0.6, rng), sample_log_uniform(rng, 0.3, 3.0))
    return fft.rfft(dry) * fft.rfft(response, sample_count)


def _normalize_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """Scale to a mean power of 1 in each channel, after the low cut."""
    sample_count = 2 * (spectrum.shape[1] - 1)
    spectrum[:, : _LOW_CUT_HZ * sample_count // SAMPLE_RATE] = 0
    unit_power_norm = sample_count * (len(spectrum) / 2) ** 0.5
    return spectrum * np.float32(unit_power_norm / (np.linalg.norm(spectrum) + 1e-12))
