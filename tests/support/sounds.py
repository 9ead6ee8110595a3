"""Anechoic talkers at known azimuths. The speech is synthetic, and no bundled model was trained on it."""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from tragus import Localizer
from tragus_training.acoustics.array_response import simulate_free_field_pair, simulate_rigid_sphere

RATE = 16_000
SENSOR_NOISE_RMS = 1.6e-4  # 50 dB under the speech
DATA_DIRECTORY = Path(__file__).parent.with_name("data")
TINY_RECIPE = """
name = "tiny"
train = { scenes = 12, speech = ["."], heads = [{ sphere_mm = [160, 170] }] }
valid = { scenes = 10, speech = ["voice2.*"], heads = [{ sphere_mm = [160, 170] }] }
schedule = { epochs = 2, start_from = "head", learning_rate = 1e-4, entropy_lambda = 0.1 }
"""


@cache
def get_array_response(model="head"):
    """Return the simulated `ArrayResponse` of a device that suits the bundled `model`."""
    if model == "pair-58mm":
        return simulate_free_field_pair(0.058)
    return simulate_rigid_sphere(0.166, 95, 5) if model == "head" else simulate_rigid_sphere(0.166)


def read_dry_speech(index=0):
    """Return 2 s of mono speech from one of three talkers."""
    return soundfile.read(DATA_DIRECTORY / f"voice{index}.flac")[0][: 2 * RATE]


def spatialize_source(dry, azimuth_deg, array_response=None, polar_index=0):
    """Return (len(dry), 2). `polar_index` selects the direction on the cone of confusion, from the front."""
    response = (array_response or get_array_response()).responses[azimuth_deg + 90, polar_index]
    return fftconvolve(dry[None], response, axes=1)[:, : len(dry)].T


def make_silence(duration_s):
    return np.zeros((round(duration_s * RATE), 2))


def render_recording(*segments):
    """Concatenate (samples, channels) `segments`, and add seeded sensor noise."""
    audio = np.concatenate(segments)
    return audio + SENSOR_NOISE_RMS * np.random.default_rng(0).standard_normal(audio.shape)


def render_anechoic_talker(azimuth_deg, array_response=None):
    """Return 0.5 s of sensor noise, and then 2 s of speech from `azimuth_deg`."""
    return render_recording(make_silence(0.5), spatialize_source(read_dry_speech(), azimuth_deg, array_response))


def localize_audio(audio, model="head", rate=RATE):
    return Localizer(model, rate).process(audio)


def measure_azimuth_deg(estimates, start_s=0.0, end_s=np.inf):
    """Return the median azimuth from `start_s` to `end_s`, and assert that most of that interval is speech."""
    interval = [estimate for estimate in estimates if start_s < estimate.t <= end_s]
    azimuths_deg = [estimate.azimuth_deg for estimate in interval if estimate.speech]
    assert len(azimuths_deg) > len(interval) / 2
    return np.median(azimuths_deg)
