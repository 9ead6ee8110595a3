"""Simulation of stationary talkers around a rotating device."""

import numpy as np
from scipy.signal import fftconvolve

from support.sounds import RATE
from tragus.geometry import to_unit_vectors
from tragus_training.acoustics.array_response import TAP_COUNT

STEP_SAMPLES = 320  # the yaw is reported at 50 Hz
STEP_S = STEP_SAMPLES / RATE
_CROSSFADE = np.linspace(0, 1, STEP_SAMPLES)[:, None]


class SimulatedTalker:
    """A dry signal at a bearing, rendered step by step. The reflections of a `room` do not rotate."""

    def __init__(self, dry, bearing_deg, array_response, start_s=0.0, room=None):
        self._dry = np.pad(dry, (round(start_s * RATE) + TAP_COUNT - 1, STEP_SAMPLES))
        self._bearing_deg = bearing_deg
        self._array_response = array_response
        self._impulse_response = None
        self._reverberation = np.zeros((len(self._dry), 2))
        if room:
            reflections = room.simulate_reflections(to_unit_vectors(bearing_deg), 1.5)
            self._reverberation = fftconvolve(self._dry[None, TAP_COUNT - 1 :], reflections, axes=1).T

    def render_step(self, step_index, yaw_deg):
        """Return the (STEP_SAMPLES, 2) audio of a step at whose end the device has the yaw `yaw_deg`."""
        start = step_index * STEP_SAMPLES
        dry = self._dry[start : start + STEP_SAMPLES + TAP_COUNT - 1]
        reverberation = self._reverberation[start : start + STEP_SAMPLES]
        audio = np.zeros((STEP_SAMPLES, 2))
        audio[: len(reverberation)] = reverberation
        if len(dry) < STEP_SAMPLES + TAP_COUNT - 1 or not dry.any():
            return audio
        response = self._array_response.get_responses(to_unit_vectors(self._bearing_deg - yaw_deg))
        previous_response = response if self._impulse_response is None else self._impulse_response
        self._impulse_response = response
        faded_out = (1 - _CROSSFADE) * _convolve_channels(dry, previous_response)
        return audio + faded_out + _CROSSFADE * _convolve_channels(dry, response)


def _convolve_channels(dry, impulse_response):
    return np.stack([np.convolve(dry, channel, "valid") for channel in impulse_response], axis=1)


def render_rotating_device(talkers, yaw_trajectory, duration_s):
    """Return (steps, STEP_SAMPLES, 2) audio over low-level noise. `yaw_trajectory` maps seconds to degrees."""
    audio = np.array(
        [
            sum(talker.render_step(index, yaw_trajectory((index + 1) * STEP_S)) for talker in talkers)
            for index in range(round(duration_s / STEP_S))
        ]
    )
    return audio + 1.6e-4 * np.random.default_rng(0).standard_normal(audio.shape)


def localize_with_yaw(localizer, audio, yaw_trajectory, latency_s=0.0):
    """Return the estimates for (steps, STEP_SAMPLES, 2) `audio`, with a timestamped yaw report for each step."""
    estimates = []
    for step_index, samples in enumerate(audio):
        t = (step_index + 1) * STEP_S - latency_s
        localizer.yaw(yaw_trajectory(t), t)
        estimates += localizer.process(samples)
    return estimates


def build_trajectory(*waypoints):
    """Return the function of time that interpolates linearly between (t, angle_deg) waypoints."""
    times_s, angles_deg = zip(*waypoints, strict=True)
    return lambda t: float(np.interp(t, times_s, angles_deg))
