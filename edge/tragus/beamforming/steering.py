"""The nominal steering vector of any geometry: each microphone's delay and head shadow for a direction."""

import math

import numpy as np

from tragus._support.kernel import Record, kernel
from tragus.beamforming.spectra import BIN_COUNT, FRAME_SIZE, ONE
from tragus.framing import MAX_MICROPHONE_COUNT, SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.aperture import compute_lags
from tragus.models.array import ArrayModel
from tragus.models.loading import AnyModel
from tragus.models.tflite import Model

_SAMPLES_PER_MM = SAMPLE_RATE / SOUND_SPEED_M_S / 1e3
_LATERAL_GRID_DEG = np.arange(-90.0, 91.0)
_TYPICAL_ELEVATION_DEG = 16.0  # of a talker over a flat array, which does not measure it
_REAR_PATH_FACTOR = 1.2  # diffraction lengthens the path along the side of a head
_TDOA_PER_DIAMETER = 1.4  # of a sphere at endfire, in the time that sound takes over its diameter
_MAX_SHADOW = 3.0  # at endfire and high frequencies, the far side has a gain of 1 / (1 + this)
_SHADOW_CORNER_CYCLES = 0.9  # half of that applies at this many cycles in the maximum TDOA

# A long-term level difference up to this amplitude ratio may be acoustic. The rest is the microphone's gain.
_FREE_FIELD_GAIN_TOLERANCE = 1.03
_HEAD_GAIN_TOLERANCE = 2.0

LAYOUT = np.dtype(
    [
        ("positions", np.float64, (MAX_MICROPHONE_COUNT, 3)),  # in samples; on a head, from each side's front port
        ("sides", np.float64, MAX_MICROPHONE_COUNT),  # 1 on the left of a head, -1 on its right, 0 in free field
        ("delays", np.float64, MAX_MICROPHONE_COUNT),  # of the electronics, in samples
        ("head_lags", np.float64, len(_LATERAL_GRID_DEG)),  # the interaural delay in samples
        ("shadow_corner_bin", np.float64),
        ("gain_tolerance", np.float64),
        ("default_elevation_deg", np.float64),
    ]
)


def make_layout(model: AnyModel, delay_us: float) -> np.ndarray:
    """Return an array of one LAYOUT record. `delay_us` is the electronics' delay of the right side."""
    layouts = np.zeros(1, LAYOUT)
    layout = layouts[0]
    max_lag = model.info.max_tdoa_s * SAMPLE_RATE
    layout["delays"][1::2] = delay_us * SAMPLE_RATE / 1e6
    layout["gain_tolerance"] = _FREE_FIELD_GAIN_TOLERANCE
    layout["shadow_corner_bin"] = _SHADOW_CORNER_CYCLES * FRAME_SIZE / max_lag
    if isinstance(model, ArrayModel):
        layout["positions"][: model.channel_count] = model.positions_mm * _SAMPLES_PER_MM
        layout["default_elevation_deg"] = 0.0 if model.coverage.is_line else _TYPICAL_ELEVATION_DEG
    elif model.info.geometry.kind == "pair":
        layout["positions"][:2, 1] = max_lag / 2, -max_lag / 2
    else:
        layout["sides"][:4] = 1, -1, 1, -1
        layout["head_lags"] = _tabulate_head_lags(model, max_lag)
        layout["gain_tolerance"] = _HEAD_GAIN_TOLERANCE
        if isinstance(model, Model) and model.rear_mm:
            layout["positions"][2:4, 0] = -model.rear_mm * _REAR_PATH_FACTOR * _SAMPLES_PER_MM
    return layouts


def _tabulate_head_lags(model: AnyModel, max_lag: float) -> np.ndarray:
    """Return a compact model's own lags on the lateral grid, or else a sphere's with the same maximum."""
    if isinstance(model, Model) and model.info.kind == "compact":
        return np.interp(_LATERAL_GRID_DEG, model.info.azimuths_deg, model.info.front_end.lags_samples)
    lags = np.array(compute_lags("sphere", max_lag / _SAMPLES_PER_MM / _TDOA_PER_DIAMETER, _LATERAL_GRID_DEG))
    return lags * max_lag / lags[-1]


@kernel
def compute_steering(
    layout: Record, direction: tuple[float, float, float], index: int, reference_index: int, steering: np.ndarray
) -> None:
    """Fill the spectrum `steering` for microphone `index`, with its phase relative to microphone `reference_index`."""
    lead = _compute_lead(layout, direction, index) - _compute_lead(layout, direction, reference_index)
    radians_per_bin = 2 * math.pi * lead / FRAME_SIZE
    rotation = complex(math.cos(radians_per_bin), math.sin(radians_per_bin))
    phasor = complex(1.0)
    for k in range(BIN_COUNT):
        steering[0, k] = phasor.real
        steering[1, k] = phasor.imag
        phasor *= rotation

    shadow = np.float32(_MAX_SHADOW * max(0.0, -layout.sides[index] * direction[1]))
    corner = np.float32(layout.shadow_corner_bin)
    for k in range(BIN_COUNT):
        frequency = np.float32(np.int32(k))
        gain = ONE / (ONE + shadow * frequency / (frequency + corner))
        steering[0, k] *= gain
        steering[1, k] *= gain


@kernel
def _compute_lead(layout: Record, direction: tuple[float, float, float], index: int) -> float:
    """Return by how many samples sound from the unit vector `direction` reaches a channel before the origin."""
    position = layout.positions[index]
    lead = position[0] * direction[0] + position[1] * direction[1] + position[2] * direction[2]
    grid_index = min(max(int(math.degrees(math.asin(direction[1])) + 90.5), 0), 180)
    return lead + layout.sides[index] * layout.head_lags[grid_index] / 2 - layout.delays[index]
