"""The reader of SOFA files (AES69): impulse responses, with source directions in the listener's frame."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sofar import SofaStream

from tragus.audio.channels import Channels
from tragus.errors import InputError, require
from tragus.geometry import to_unit_vectors

MAX_MEASUREMENT_COUNT = 200_000
MAX_SAMPLE_COUNT = 2**26  # per receiver, over all measurements
_MIN_SAMPLE_RATE = 8_000
_MAX_SAMPLE_RATE = 768_000
_MAX_READ_S = 0.5  # of each response, which includes any direct path
_ORIGIN = (0.0, 0.0, 0.0)
_DEFAULT_VIEW = (1.0, 0.0, 0.0)
_DEFAULT_UP = (0.0, 0.0, 1.0)
_MIN_DISTANCE_M = 1e-9
_NETCDF_ERRORS = (OSError, RuntimeError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Measurements:
    """The content of a SOFA file, with one row per measurement and emitter."""

    responses: np.ndarray  # float32 (rows, 2, taps): left and right
    delays_s: np.ndarray  # (rows, 2), to add to the responses
    directions: np.ndarray  # (rows, 3) unit vectors: x along the listener's view, y left, z up
    distances_m: np.ndarray  # (rows,); 0 where the file gives only the angles
    sample_rate: float


def read_measurements(path: Path, receivers: Channels | None, option: str) -> Measurements:
    """Read two receivers of a file. `receivers` is (left, right), and error messages call it `option`."""
    with _open_sofa(path) as sofa:
        sample_rate = _read_sample_rate(sofa)
        receiver_indices = _select_receivers(sofa.Data_IR.shape[1], receivers, option)
        responses = _read_responses(sofa.Data_IR, receiver_indices, sample_rate)
        measurement_count, emitter_count, _, tap_count = responses.shape

        delays = _read_array(sofa.Data_Delay) if hasattr(sofa, "Data_Delay") else np.zeros((1, sofa.Data_IR.shape[1]))
        delays = np.atleast_3d(delays)[:, receiver_indices].transpose(0, 2, 1)
        delays_s = np.broadcast_to(delays, (measurement_count, emitter_count, 2)).reshape(-1, 2) / sample_rate
        require(bool(np.isfinite(delays_s).all()), "has delays (Data.Delay) that are not finite")

        directions, distances_m = _read_source_positions(sofa, measurement_count, emitter_count)
        return Measurements(responses.reshape(-1, 2, tap_count), delays_s, directions, distances_m, sample_rate)


def read_response_duration_s(path: Path) -> float:
    """Return the length of one impulse response of a file."""
    with _open_sofa(path) as sofa:
        return sofa.Data_IR.shape[_find_tap_axis(sofa.Data_IR)] / _read_sample_rate(sofa)


@contextmanager
def _open_sofa(path: Path) -> Iterator[SofaStream]:
    """Open a file, and turn every error in reading it into an `InputError` that starts with `path`."""
    require(path.is_file(), f"{path} does not exist")
    try:
        with SofaStream(str(path)) as sofa, np.errstate(all="ignore"):
            yield sofa
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except _NETCDF_ERRORS as error:
        raise InputError(f"{path} is damaged, or not a SOFA file of impulse responses: {error}") from error


def _read_sample_rate(sofa: SofaStream) -> float:
    rates = np.unique(_read_array(sofa.Data_SamplingRate))
    is_valid = len(rates) == 1 and _MIN_SAMPLE_RATE <= rates[0] <= _MAX_SAMPLE_RATE
    require(is_valid, f"must have one sampling rate, from {_MIN_SAMPLE_RATE} to {_MAX_SAMPLE_RATE} Hz")
    return float(rates[0])


def _select_receivers(receiver_count: int, receivers: Channels | None, option: str) -> list[int]:
    require(receiver_count >= 2, "has one receiver, and DOA estimation needs two")
    is_valid = receiver_count == 2 if receivers is None else max(receivers) < receiver_count
    require(is_valid, f"has {receiver_count} receivers; choose the left and right ones with {option}, such as 0,1")
    return list(receivers or (0, 1))


def _find_tap_axis(variable: Any) -> int:
    """Return the time axis of Data.IR, whose dimensions are MRN, MRNE or MREN, depending on the convention."""
    require(variable.ndim in (3, 4), "must have one response for each direction, receiver and emitter")
    return 3 if variable.ndim == 4 and variable.dimensions[2] == "E" else 2


def _read_responses(variable: Any, receiver_indices: list[int], sample_rate: float) -> np.ndarray:
    """Return Data.IR as float32 (measurements, emitters, 2, taps)."""
    tap_axis = _find_tap_axis(variable)
    tap_count = min(variable.shape[tap_axis], round(_MAX_READ_S * sample_rate))
    row_count = math.prod(variable.shape) // max(variable.shape[1] * variable.shape[tap_axis], 1)
    require(row_count > 0, "has no responses")
    if row_count > MAX_MEASUREMENT_COUNT:
        raise InputError(f"has {row_count:,} measurements, and the limit is {MAX_MEASUREMENT_COUNT:,}")
    if row_count * tap_count > MAX_SAMPLE_COUNT:
        raise InputError(f"has {row_count * tap_count:,} samples per receiver, and the limit is {MAX_SAMPLE_COUNT:,}")

    channels = []
    for index in receiver_indices:
        if tap_axis == 3:
            channels.append(_read_array(variable[:, index, :, :tap_count], np.float32))
        else:
            channels.append(np.atleast_3d(_read_array(variable[:, index, :tap_count], np.float32)).transpose(0, 2, 1))
    return np.stack(channels, axis=2)


def _read_source_positions(
    sofa: SofaStream, measurement_count: int, emitter_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's direction and distance from the listener, whose pose can vary between measurements."""
    require(hasattr(sofa, "SourcePosition"), "has no SourcePosition")
    offsets_m = _read_points_m(sofa, "SourcePosition") - _read_points_m(sofa, "ListenerPosition")
    offsets_m = offsets_m[:, None] + _read_emitter_offsets_m(sofa, emitter_count)
    offsets_m = np.broadcast_to(offsets_m, (measurement_count, emitter_count, 3))
    distances_m = np.linalg.norm(offsets_m, axis=-1, keepdims=True)
    stored_directions = _read_unit_vectors(sofa, "SourcePosition", _ORIGIN)[:, None]  # where the distance is unknown
    world_directions = np.where(distances_m > _MIN_DISTANCE_M, offsets_m / distances_m, stored_directions)

    directions = np.einsum("mij,mej->mei", _read_rotations(sofa, "Listener"), world_directions).reshape(-1, 3)
    is_finite = np.isfinite(directions).all() and np.isfinite(distances_m).all()
    require(bool(is_finite), "has a source with no direction: SourcePosition equals ListenerPosition, or is not finite")
    return directions, distances_m.ravel()


def _read_emitter_offsets_m(sofa: SofaStream, emitter_count: int) -> np.ndarray:
    """Return the (1 or measurements, emitters, 3) offsets from the source's centre, in the world frame."""
    stored = _read_array(sofa.EmitterPosition) if hasattr(sofa, "EmitterPosition") else np.zeros((1, 3))
    if emitter_count == 1 and (len(stored) > 1 or not stored.any()):  # simultaneous emitters are one loudspeaker
        return np.zeros((1, 1, 3))
    offsets_m = _convert_to_cartesian(sofa, "EmitterPosition", np.atleast_3d(stored).transpose(2, 0, 1))
    if offsets_m.shape[1] != emitter_count:
        raise InputError(f"has responses for {emitter_count} emitters, but {offsets_m.shape[1]} EmitterPositions")
    return offsets_m @ _read_rotations(sofa, "Source")


def _read_rotations(sofa: SofaStream, owner: str) -> np.ndarray:
    """Return (1 or measurements, 3, 3): the view, left and up axes of `owner` (Listener or Source) as rows."""
    view = _read_unit_vectors(sofa, f"{owner}View", _DEFAULT_VIEW)
    view, up = np.broadcast_arrays(view, _read_unit_vectors(sofa, f"{owner}Up", _DEFAULT_UP))
    left = np.cross(up, view)
    norms = np.linalg.norm(left, axis=1, keepdims=True)
    require(bool((norms > 1e-6).all()), f"has a {owner}View and a {owner}Up that are parallel or zero")
    left = left / norms
    return np.stack([view, left, np.cross(view, left)], axis=1)


def _read_points_m(sofa: SofaStream, name: str) -> np.ndarray:
    """Return the variable `name` as (1 or measurements, 3) cartesian coordinates."""
    if not hasattr(sofa, name):
        return np.array([_ORIGIN])
    return _convert_to_cartesian(sofa, name, _read_array(getattr(sofa, name)).reshape(-1, 3))


def _read_unit_vectors(sofa: SofaStream, name: str, default: tuple[float, float, float]) -> np.ndarray:
    """Return the variable `name` as (1 or measurements, 3) unit vectors."""
    if not hasattr(sofa, name):
        return np.array([default])
    stored = _read_array(getattr(sofa, name)).reshape(-1, 3)
    if name.endswith("Up") and (stored == _DEFAULT_UP).all():  # files keep this default beside a spherical View
        return stored
    if _is_spherical(sofa, name):
        return _convert_angles_to_vectors(sofa, name, stored)
    return stored / np.linalg.norm(stored, axis=1, keepdims=True)


def _convert_to_cartesian(sofa: SofaStream, name: str, stored: np.ndarray) -> np.ndarray:
    if not _is_spherical(sofa, name):
        return stored
    return _convert_angles_to_vectors(sofa, name, stored) * stored[..., 2:]


def _convert_angles_to_vectors(sofa: SofaStream, name: str, stored: np.ndarray) -> np.ndarray:
    angles = stored[..., :2]
    angles_deg = np.degrees(angles) if _read_attribute(sofa, name, "Units").startswith("rad") else angles
    return to_unit_vectors(angles_deg[..., 0], angles_deg[..., 1])


def _is_spherical(sofa: SofaStream, name: str) -> bool:
    system = _read_attribute(sofa, name, "Type") or "cartesian"
    require(system in ("cartesian", "spherical"), f"gives {name} as {system}; only cartesian and spherical are read")
    return system == "spherical"


def _read_attribute(sofa: SofaStream, name: str, attribute: str) -> str:
    """Return an attribute of the variable `name`, in lower case. An Up variable inherits those of its View."""
    inherited = getattr(sofa, f"{name.replace('Up', 'View')}_{attribute}", "")
    return str(getattr(sofa, f"{name}_{attribute}", inherited)).strip().lower()


def _read_array(variable: Any, dtype: type = np.float64) -> np.ndarray:
    """Read a netCDF variable, with NaN for its masked values."""
    return np.ma.filled(variable[:].astype(dtype), np.nan)
