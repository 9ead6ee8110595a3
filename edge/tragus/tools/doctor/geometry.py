"""Measurement of the inter-channel delay, the aperture and the head scale.

Sound from straight ahead reaches both microphones at once, so its TDOA is the electronic delay. The TDOA that an
endfire talker adds to it is the travel time across the aperture.
"""

import math

import numpy as np

from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.aperture import APERTURE_RANGES_MM, compute_lags
from tragus.models.delay import MAX_DELAY_US
from tragus.models.loading import AnyModel, open_model
from tragus.models.tflite import Model
from tragus.tools.doctor.report import Report
from tragus.tools.doctor.tdoa import measure_tdoa_s, predict_tdoa_s

_MIN_ENDFIRE_TDOA_S = 30e-6  # half that of the smallest pair
_TDOA_PRECISION_S = 10e-6  # of a measurement in a room
_SPHERE_TDOA_RATIO = 0.95  # high frequencies pass a sphere sooner than a model's lags predict
_DELAY_TOLERANCE = 0.07  # of the endfire TDOA: about 4 degrees, which is how accurately a person stands ahead
_HEARING_AID_TOLERANCE_DEG = 20  # replaces it with rear microphones, whose wearer may not face the talker exactly
_PAIR_TOLERANCE = 0.1
_HEAD_TOLERANCE = 0.2  # a head's endfire TDOA depends on the positions of the ears and the talker

# A head's endfire TDOA predicts its other ITDs poorly. At this azimuth it does so well, and the difference between
# the two sides cancels the electronic delay and an error in the head's orientation.
HEAD_SCALE_AHEAD_M = 0.5
HEAD_SCALE_SIDEWAYS_M = 1.5
_HEAD_SCALE_AZIMUTH_DEG = math.degrees(math.atan2(HEAD_SCALE_SIDEWAYS_M, HEAD_SCALE_AHEAD_M))
_HEAD_TDOA_RATIO = 0.98  # of the measured ITD to the model's, as a median over the CIPIC and LISTEN heads
_HEAD_SCALE_RANGE = (0.8, 1.2)
_HEAD_SCALE_TOLERANCE = 0.08


def check_geometry(
    report: Report, ahead: np.ndarray, left: np.ndarray, model: AnyModel | None, delay_us: float
) -> bool:
    """Compare the first two channels of two clips with `model` and `delay_us`. Return whether the TDOAs are usable."""
    ahead_s = measure_tdoa_s(ahead)
    endfire_s = measure_tdoa_s(left) - ahead_s
    if abs(endfire_s) < _MIN_ENDFIRE_TDOA_S:
        report.add_fault(
            "speech from ahead and from the left had the same time difference of arrival",
            "speak from both positions; if you did, the microphones are not a left and a right one: check `channels`",
        )
        return False
    if endfire_s < 0:
        report.add_fault(
            "the channels are swapped: speech from the left reached the right one first",
            "change `swap` under [capture] in the config, and check again",
        )
        return False

    measured_delay_us = round(1e6 * (ahead_s - (predict_tdoa_s(model, 0) if model else 0.0)))
    delay_error_s = (measured_delay_us - delay_us) / 1e6
    tolerance_s = max(_DELAY_TOLERANCE * endfire_s, _TDOA_PRECISION_S)
    if isinstance(model, Model) and model.rear_mm:
        tolerance_s = predict_tdoa_s(model, _HEARING_AID_TOLERANCE_DEG) - predict_tdoa_s(model, 0)
        if abs(delay_error_s) <= tolerance_s:
            endfire_s += delay_error_s  # it is the talker's position, and so not in the other clip
    pair_mm = endfire_s * SOUND_SPEED_M_S * 1e3
    sphere_mm = _compute_sphere_diameter_mm(endfire_s / _SPHERE_TDOA_RATIO)
    report.notes.append(f"Delay of the right channel: {measured_delay_us} us (--delay-us {measured_delay_us}).")
    report.notes.append(
        f"Spacing: {pair_mm:.0f} mm if the microphones are bare (--pair-mm {pair_mm:.0f}), "
        f"or {sphere_mm:.0f} mm if they are on a sphere (--sphere-mm {sphere_mm:.0f})."
    )
    if abs(delay_error_s) > tolerance_s:
        late_channel = "right" if measured_delay_us > 0 else "left"
        problem = f"the {late_channel} channel is {abs(measured_delay_us)} us late, and delay_us is {delay_us:g}"
        fix = f"if you stood straight ahead, set delay_us = {measured_delay_us} under [capture] in the config"
        if abs(measured_delay_us) > MAX_DELAY_US:
            fix = "record both microphones on one clock, through one device"
        report.add_fault(problem, fix)
    if model is None:
        report.notes.append("No geometry is set: give one of those, or check a human head again with --model head.")
        return True
    expected_s = predict_tdoa_s(model, 90) - predict_tdoa_s(model, 0)
    geometry = model.info.geometry
    tolerance = _PAIR_TOLERANCE if geometry.kind == "pair" else _HEAD_TOLERANCE
    if abs(endfire_s - expected_s) > max(tolerance * expected_s, _TDOA_PRECISION_S):
        report.add_fault(
            f"the model does not fit the geometry: the endfire time difference is {endfire_s * 1e6:.0f} us, and "
            f"a model for {geometry.description} expects {expected_s * 1e6:.0f}",
            f"if you stood in line with the microphones, set pair_mm = {pair_mm:.0f} or sphere_mm = {sphere_mm:.0f}",
        )
    return True


def check_head_scale(report: Report, left_audio: np.ndarray, right_audio: np.ndarray, configured_scale: float) -> None:
    """Measure `head_scale` from two clips at 16 kHz, spoken from the two head-scale positions."""
    itd_span_s = measure_tdoa_s(left_audio) - measure_tdoa_s(right_audio)
    measured_scale = itd_span_s / (2 * _HEAD_TDOA_RATIO * predict_tdoa_s(open_model("head"), _HEAD_SCALE_AZIMUTH_DEG))
    min_scale, max_scale = _HEAD_SCALE_RANGE
    scale = min(max(measured_scale, min_scale), max_scale)
    if abs(measured_scale - scale) > _HEAD_SCALE_TOLERANCE:
        report.add_fault(
            f"the head scale measures {measured_scale:.2f}, and `head` covers {min_scale} to {max_scale}",
            "speak from the left and then from the right; if you did, use --pair-mm, --sphere-mm or `tragus fit`",
        )
        return
    report.notes.append(f"Head scale: {measured_scale:.2f} of the median head's ITD (--head-scale {scale:.2f}).")
    if abs(scale - configured_scale) > _HEAD_SCALE_TOLERANCE:
        report.add_fault(
            f"the head scale measures {measured_scale:.2f}, and head_scale is {configured_scale:g}",
            f"if you stood at the stated distances, set head_scale = {scale:.2f} in the config",
        )


def _compute_sphere_diameter_mm(endfire_s: float) -> float:
    """Invert the sphere model, whose endfire TDOA is nearly proportional to the diameter."""
    diameters_mm = np.linspace(*APERTURE_RANGES_MM["sphere"], 14)
    tdoas_s = np.array(
        [compute_lags("sphere", diameter_mm, np.array([90.0]))[0] / SAMPLE_RATE for diameter_mm in diameters_mm]
    )
    return endfire_s * float(np.interp(endfire_s, tdoas_s, diameters_mm / tdoas_s))
