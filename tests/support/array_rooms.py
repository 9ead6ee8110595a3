"""Speech at bare arrays in a shoebox room, and at two hearing aids with rear microphones."""

import numpy as np
import pyroomacoustics
from scipy.signal import fftconvolve

from support.rooms import spatialize_in_room
from support.sounds import RATE, read_dry_speech
from tragus.geometry import to_unit_vector
from tragus_training.acoustics.array_response import simulate_rigid_sphere

ROOM_SIZE_M = (5.3, 4.4, 2.9)
ARRAY_CENTRE_M = (2.4, 1.9, 0.9)
HEAD_DIAMETER_MM = 166


def make_circle_mm(count, radius_mm):
    angles = 2 * np.pi * np.arange(count) / count
    return (radius_mm * np.column_stack([np.cos(angles), np.sin(angles)])).round(1).tolist()


def add_self_noise(audio, snr_db=45):
    """Return `audio` at an RMS of 0.03, after half a second of silence, over independent noise."""
    padded = np.pad(0.03 * audio / audio.std(), ((RATE // 2, 0), (0, 0)))
    return padded + 0.03 * 10 ** (-snr_db / 20) * np.random.default_rng(0).standard_normal(padded.shape)


def render_array(positions_mm, azimuth_deg, elevation_deg=0, rt60_s=0.4, distance_m=1.2, speech=None, snr_db=45):
    """Return (samples, microphones) of one talker, with spherical waves and image sources."""
    absorption, _ = pyroomacoustics.inverse_sabine(rt60_s, ROOM_SIZE_M)
    room = pyroomacoustics.ShoeBox(ROOM_SIZE_M, RATE, materials=pyroomacoustics.Material(absorption), max_order=12)
    positions_m = np.array([[*position, 0][:3] for position in positions_mm]) / 1e3
    room.add_microphone_array((positions_m - positions_m.mean(axis=0) + ARRAY_CENTRE_M).T)
    room.add_source(ARRAY_CENTRE_M + distance_m * np.array(to_unit_vector(azimuth_deg, elevation_deg)))
    room.compute_rir()
    speech = read_dry_speech() if speech is None else speech
    channels = [fftconvolve(speech, response)[: len(speech)] for (response,) in room.rir]
    return add_self_noise(np.column_stack(channels), snr_db)


def render_hearing_aids(azimuth_deg, rear_mm=12, rt60_s=0.4):
    """Return front left, front right, rear left and rear right, on a rigid sphere."""
    half_angle_deg = np.degrees(rear_mm / HEAD_DIAMETER_MM)
    spheres = [simulate_rigid_sphere(HEAD_DIAMETER_MM / 1e3, 95 + sign * half_angle_deg) for sign in (-1, 1)]
    return add_self_noise(
        np.hstack([spatialize_in_room(read_dry_speech(), azimuth_deg, sphere, rt60_s) for sphere in spheres])
    )
