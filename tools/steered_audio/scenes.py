"""Simulated rooms with 2 to 8 microphones, for the scripts in this directory. Audio is (channels, samples)."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from scipy import fft
from scipy.signal import oaconvolve

from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S, to_unit_vectors
from tragus_training.acoustics.array_response import DIRECTION_GRID, FREQUENCIES_HZ, TAP_COUNT, ArrayResponse
from tragus_training.acoustics.room import Room

_RMS_LEVEL = 0.04  # of full scale
_MICROPHONE_NOISE = 1.6e-4  # -76 dBFS
_DIFFUSE_LOOP_SIZE = 12 * SAMPLE_RATE


@dataclass(frozen=True)
class Device:
    response: ArrayResponse
    options: dict[str, Any]  # the geometry that `Localizer` is given


def make_circle_mm(radius_mm: float, count: int, first_deg: float) -> np.ndarray:
    return radius_mm * to_unit_vectors(first_deg + np.arange(count) * 360 / count)


def simulate_array(positions_mm: np.ndarray, gain_error_db: float, rng: np.random.Generator) -> Device:
    """Simulate bare microphones, with standard deviations of 1 mm in position and `gain_error_db` in gain."""
    true_positions_m = rng.normal(positions_mm, 1.0) / 1e3
    gains = 10 ** (rng.normal(0, gain_error_db, (len(positions_mm), 1)) / 20)
    leads_s = DIRECTION_GRID @ true_positions_m.T / SOUND_SPEED_M_S
    spectra = gains * np.exp(2j * np.pi * FREQUENCIES_HZ * leads_s[..., None])
    return Device(ArrayResponse.from_spectra("array", spectra), {"mics_mm": positions_mm.tolist()})


@cache
def read_sound(path: Path) -> np.ndarray:
    """Read mono audio at 16 kHz, scaled to unit RMS."""
    sound, sample_rate = soundfile.read(path, dtype="float32")
    if sample_rate != SAMPLE_RATE or sound.ndim != 1:
        raise SystemExit(f"{path} must be mono at {SAMPLE_RATE} Hz")
    return sound / sound.std()


def simulate_response(room: Room, azimuth_deg: float, elevation_deg: float, distance_m: float) -> np.ndarray:
    direction = to_unit_vectors(azimuth_deg, elevation_deg)
    response = room.simulate_reflections(direction, distance_m)
    response[:, :TAP_COUNT] += room.array_response.get_responses(direction)
    return response.astype(np.float32)


def add_source(audio: np.ndarray, dry: np.ndarray, response: np.ndarray, start: int, level_db: float) -> None:
    """Add `dry` through `response` from the sample `start` on, with an RMS of `level_db` while it lasts."""
    wet = oaconvolve(dry[None].astype(np.float32), response, axes=1)[:, : audio.shape[1] - start]
    audio[:, start : start + wet.shape[1]] += wet * (10 ** (level_db / 20) / wet[:, : len(dry)].std())


def add_diffuse_noise(audio: np.ndarray, noise: np.ndarray, room: Room, level_db: float) -> None:
    """Add shifted copies of `noise`, mixed to have the coherence of the room's diffuse field."""
    channel_count, sample_count = audio.shape
    size = min(len(noise), _DIFFUSE_LOOP_SIZE) // 1024 * 1024
    copies = [np.roll(noise, index * len(noise) // channel_count)[:size] for index in range(channel_count)]
    factors = room.array_response.compute_diffuse_mixing(room.sample_diffuse_directions(200)).transpose(2, 0, 1)
    # A Cholesky factor would give the first microphone one copy alone. The Hermitian root treats all alike.
    vectors, values, _ = np.linalg.svd(factors)
    mixing = (vectors * values[:, None]) @ vectors.conj().transpose(0, 2, 1)
    filters = np.roll(fft.irfft(mixing, axis=0), TAP_COUNT, axis=0).transpose(1, 2, 0)
    loop = fft.irfft((fft.rfft(filters, size) * fft.rfft(np.array(copies))).sum(axis=1), size)
    audio += np.tile(loop, sample_count // size + 1)[:, :sample_count] * (10 ** (level_db / 20) / loop.std())


def record_audio(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (samples, channels) at a usual level without clipping, over the microphones' own noise."""
    gain = min(_RMS_LEVEL / audio.std(), 0.95 / np.abs(audio).max())
    return np.ascontiguousarray((gain * audio + _MICROPHONE_NOISE * rng.standard_normal(audio.shape, np.float32)).T)
