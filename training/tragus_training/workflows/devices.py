"""The device that `fit` adapts a model to, from a size, a SOFA file or recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tragus._support.files import format_path
from tragus.audio.channels import Channels
from tragus.models.aperture import Shape, describe_geometry
from tragus.models.description import Geometry
from tragus_training.acoustics.array_response import ArrayResponse, simulate_free_field_pair, simulate_rigid_sphere
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.acoustics.response_estimation import estimate_array_response
from tragus_training.data.recordings import read_static_recordings
from tragus_training.scenes.scene import Scene

_FIT_FRACTION = 0.75  # of each recording; the rest is held out


@dataclass(frozen=True)
class Device:
    geometry: Geometry
    response: ArrayResponse
    held_out_scenes: Sequence[Scene] = ()  # from its own recordings
    analytic_shape: tuple[Shape, float] | None = None  # with its aperture in mm, for a free-field pair or rigid sphere


def make_analytic_device(shape: Shape, aperture_mm: float) -> Device:
    response = (
        simulate_free_field_pair(aperture_mm / 1e3) if shape == "pair" else simulate_rigid_sphere(aperture_mm / 1e3)
    )
    return Device(describe_geometry(shape, aperture_mm), response, analytic_shape=(shape, aperture_mm))


def load_sofa_device(path: Path, receivers: Channels | None) -> Device:
    return Device(
        Geometry("head", f"the head of {format_path(path.name)}"), read_sofa(path, receivers).to_array_response()
    )


def load_recorded_device(directory: Path, channels: Channels | None) -> Device:
    splits = [recording.split_at(_FIT_FRACTION) for recording in read_static_recordings(directory, channels)]
    response, has_head_shadow = estimate_array_response([fitted for fitted, _ in splits])
    description = f"the device recorded in {format_path(directory.resolve().name)}"
    geometry = Geometry("head" if has_head_shadow else "pair", description)
    return Device(geometry, response, [held_out.to_scene() for _, held_out in splits])
