"""Synthetic HRIRs that have elevation and front-back cues, and SOFA files of them."""

import numpy as np
import sofar
from scipy import fft

from support.sounds import RATE
from tragus.geometry import to_unit_vectors
from tragus_training.acoustics.array_response import TAP_COUNT, estimate_itds_s, simulate_rigid_sphere


def measure_itds_us(array_response, azimuths_deg=(-70, -37, 0, 8, 52)):
    responses = array_response.responses[np.add(azimuths_deg, 90), 0]
    return 1e6 * estimate_itds_s(fft.rfft(responses, 2 * TAP_COUNT))


def simulate_hrirs(directions):
    """Return (directions, 2, taps): a rigid sphere, with two pinna reflections at each ear (Batteau, 1967)."""
    ahead, left, up = directions.T[:, :, None, None]
    ear_signs = np.array([[1], [-1]])
    frequencies_hz = fft.rfftfreq(2 * TAP_COUNT, 1 / RATE)
    reflections = [(0.35, 2e-4 + 8e-5 * (ear_signs * ahead + left / 3)), (0.25, 4e-4 + 1e-4 * ear_signs * up)]
    pinna_spectra = 1 + sum(gain * np.exp(-2j * np.pi * frequencies_hz * delay_s) for gain, delay_s in reflections)
    sphere_spectra = fft.rfft(simulate_rigid_sphere(0.166).get_responses(directions), 2 * TAP_COUNT)
    return fft.irfft(sphere_spectra * pinna_spectra)[..., :TAP_COUNT]


def make_fibonacci_grid(count):
    """Return (count, 3) evenly spaced unit vectors, from an elevation of -40 degrees to the zenith."""
    return to_unit_vectors(137.508 * np.arange(count), np.degrees(np.arcsin(np.linspace(-0.64, 0.995, count))))


def write_sofa(path, directions, compute_responses=simulate_hrirs):
    responses = compute_responses(directions)
    receiver_count = responses.shape[1]
    sofa = sofar.Sofa("SimpleFreeFieldHRIR")
    sofa.Data_IR = responses
    sofa.Data_SamplingRate = RATE
    sofa.Data_Delay = np.zeros((1, receiver_count))
    sofa.ReceiverPosition = np.zeros((receiver_count, 3))
    sofa.SourcePosition = directions
    sofa.SourcePosition_Type = "cartesian"
    sofa.SourcePosition_Units = "metre"
    path.parent.mkdir(parents=True, exist_ok=True)
    sofar.write_sofa(str(path), sofa)
    return path
