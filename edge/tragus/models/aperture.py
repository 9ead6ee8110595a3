"""A bundled network, set to the aperture of any pair, sphere or head.

The front end has one lag for each direction: the TDOA of a talker there. With the device's own lags, a talker peaks in
the same column at any aperture. The width of that peak in each band depends on the aperture, so that is an input too.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from tragus.errors import require
from tragus.features.settings import FrontEndSettings
from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.description import Geometry
from tragus.models.tflite import Model, load_model

Shape = Literal["pair", "sphere"]

APERTURE_RANGES_MM = {"pair": (20, 300), "sphere": (40, 300)}
HEAD_SCALE_RANGE = (0.8, 1.2)
BUNDLED_NETWORKS = {"pair": "pair-58mm", "sphere": "sphere-166mm"}  # each was trained on its shape's whole range

# Woodworth's path around a sphere is 0.5 angle + 0.5 sin(angle) diameters. Wavelengths that are long against the sphere
# take longer (Kuhn, 1977), so the two weights depend on its diameter. These fit Rayleigh's series from 200 to 3,000 Hz.
_DIAMETERS_MM = (40, 100, 140, 166, 220, 300)
_ANGLE_WEIGHTS = (-0.116, 0.226, 0.342, 0.384, 0.442, 0.479)
_SINE_WEIGHTS = (1.651, 1.054, 0.862, 0.787, 0.687, 0.616)


def load_model_for_aperture(shape: Shape, aperture_mm: float) -> Model:
    """Return the model of a free-field pair `aperture_mm` apart, or of a rigid sphere of that diameter."""
    min_mm, max_mm = APERTURE_RANGES_MM[shape]
    require(min_mm <= aperture_mm <= max_mm, f"{shape}_mm must be from {min_mm} to {max_mm}, not {aperture_mm:g}")
    bundled = load_model(BUNDLED_NETWORKS[shape])
    model = bundled.replace_lags(compute_lags(shape, aperture_mm, np.array(bundled.info.azimuths_deg)))
    info = replace(model.info, name=f"{shape}-{aperture_mm:g}mm", geometry=describe_geometry(shape, aperture_mm))
    return Model(info, bundled.content)


def load_scaled_head(head_scale: float) -> Model:
    """Return `head` for a listener whose interaural delay is `head_scale` times the median head's."""
    min_scale, max_scale = HEAD_SCALE_RANGE
    require(
        min_scale <= head_scale <= max_scale, f"head_scale must be from {min_scale} to {max_scale}, not {head_scale:g}"
    )
    head = load_model("head")
    return head.replace_lags(tuple(lag * head_scale for lag in head.info.front_end.lags_samples))


def describe_geometry(shape: Shape, aperture_mm: float) -> Geometry:
    if shape == "pair":
        return Geometry("pair", f"two bare microphones {aperture_mm:g} mm apart")
    return Geometry("head", f"a sphere {aperture_mm:g} mm wide")


def compute_lags(shape: Shape, aperture_mm: float, azimuths_deg: np.ndarray) -> tuple[float, ...]:
    """Return how many samples the right microphone trails the left, for a talker at each azimuth."""
    angles = np.radians(azimuths_deg)
    path_differences = np.sin(angles)  # in apertures
    if shape == "sphere":
        angle_weight = np.interp(aperture_mm, _DIAMETERS_MM, _ANGLE_WEIGHTS)
        sine_weight = np.interp(aperture_mm, _DIAMETERS_MM, _SINE_WEIGHTS)
        path_differences = angle_weight * angles + sine_weight * np.sin(angles)
    lags_samples = path_differences * aperture_mm / 1e3 / SOUND_SPEED_M_S * SAMPLE_RATE
    return tuple(lags_samples.round(3).tolist())


def compute_log_aperture(settings: FrontEndSettings) -> int:
    """Return the network's input `size`: the Q5 logarithm of the lags' span over 8 samples."""
    span_samples = max(settings.lags_samples) - min(settings.lags_samples)
    return int(np.clip(np.rint(32 * np.log2(span_samples / 8)), -127, 127))
