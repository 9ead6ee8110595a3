"""Talkers in a simulated room."""

import numpy as np
from scipy.signal import fftconvolve

from support.sounds import make_silence, read_dry_speech, render_recording
from tragus.geometry import to_unit_vectors
from tragus_training.acoustics.room import Room


def spatialize_in_room(dry, azimuth_deg, array_response, rt60_s, distance_m=1.5):
    """Return (len(dry), 2), at the level of `dry`."""
    direction = to_unit_vectors(azimuth_deg)
    response = Room(array_response, rt60_s, np.random.default_rng(0)).simulate_reflections(direction, distance_m)
    direct_path = array_response.get_responses(direction)
    response[:, : direct_path.shape[1]] += direct_path
    wet = fftconvolve(dry[None], response, axes=1)[:, : len(dry)].T
    return wet * dry.std() / wet.std()


def render_speaker_turns(array_response, azimuths_deg, rt60_s):
    """Return 0.5 s of sensor noise, and then 2 s of reverberant speech from each azimuth."""
    turns = [
        spatialize_in_room(read_dry_speech(index % 3), azimuth_deg, array_response, rt60_s)
        for index, azimuth_deg in enumerate(azimuths_deg)
    ]
    return render_recording(make_silence(0.5), *turns)
