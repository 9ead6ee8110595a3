"""Simulated array responses and rooms against theory, and the estimation of a response from recordings."""

import numpy as np
import pyroomacoustics
import pytest
import soundfile
from scipy import fft, signal

from support.heads import measure_itds_us
from support.sounds import RATE, get_array_response, read_dry_speech, render_recording, spatialize_source
from tragus import InputError
from tragus_training.acoustics.array_response import (
    DIRECTION_GRID,
    FREQUENCIES_HZ,
    simulate_free_field_pair,
    simulate_rigid_sphere,
)
from tragus_training.acoustics.response_estimation import estimate_array_response
from tragus_training.acoustics.room import Room
from tragus_training.data.recordings import read_static_recordings


def test_free_field_pair_itds_match_geometry():
    expected_us = 0.12 * np.sin(np.radians([-70, -37, 0, 8, 52])) / 343 * 1e6
    assert measure_itds_us(simulate_free_field_pair(0.12)) == pytest.approx(expected_us, abs=2)


def test_rigid_sphere_has_kuhn_low_frequency_itd_and_head_shadow():
    left, right = fft.rfft(simulate_rigid_sphere(0.175).responses[90 + 45, 0], 256)
    assert np.angle(left[4] / right[4]) / (2 * np.pi * FREQUENCIES_HZ[4]) == pytest.approx(
        3 * 0.0875 / 343 * 0.5**0.5, rel=0.06
    )
    assert 6 < 20 * np.log10(np.abs(left / right)[64]) < 15


@pytest.mark.parametrize("rt60_s", [0.3, 0.8])
def test_room_decay_matches_rt60(rt60_s):
    response = Room(get_array_response(), rt60_s, np.random.default_rng(0)).simulate_reflections(
        DIRECTION_GRID[120, 0], 1.5
    )[0]
    low_band = signal.sosfilt(signal.butter(4, 1_200, fs=RATE, output="sos"), response)
    assert pyroomacoustics.experimental.measure_rt60(low_band, RATE, decay_db=25) == pytest.approx(rt60_s, rel=0.2)


def test_diffuse_mixing_gives_sinc_coherence():
    directions = np.random.default_rng(0).standard_normal((4_000, 3))
    mixing = simulate_free_field_pair(0.1).compute_diffuse_mixing(
        directions / np.linalg.norm(directions, axis=1, keepdims=True)
    )
    coherence = (mixing[1, 0] / np.linalg.norm(mixing[1], axis=0)).real
    assert coherence[:110] == pytest.approx(np.sinc(2 * FREQUENCIES_HZ[:110] * 0.1 / 343), abs=0.05)


def write_recordings(directory, array_response, map_label=lambda angle: angle, angles_deg=range(-90, 91, 30)):
    for angle in angles_deg:
        audio = render_recording(
            *(spatialize_source(read_dry_speech(index), angle, array_response) for index in range(3))
        )
        soundfile.write(directory / f"{map_label(angle)}.wav", audio, RATE)
    return read_static_recordings(directory, None)


@pytest.mark.parametrize(
    ("array_response", "has_shadow"), [(simulate_rigid_sphere(0.2, 100), True), (simulate_free_field_pair(0.09), False)]
)
def test_estimated_response_interpolates_itds_between_seven_recordings(tmp_path, array_response, has_shadow):
    estimated, estimated_shadow = estimate_array_response(write_recordings(tmp_path, array_response))
    assert estimated_shadow == has_shadow
    azimuths_deg = (-50, -37, 0, 8, 45)
    assert measure_itds_us(estimated, azimuths_deg) == pytest.approx(
        measure_itds_us(array_response, azimuths_deg), abs=15
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"map_label": lambda angle: -angle}, "opposite sign"),
        ({"map_label": lambda angle: 45 if angle == -30 else angle}, "45.wav"),
        ({"angles_deg": [-30, 0, 30]}, "five or more"),
    ],
)
def test_inconsistent_or_sparse_labels_are_rejected(tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        estimate_array_response(write_recordings(tmp_path, get_array_response(), **options))
