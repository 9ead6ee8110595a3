"""The decimator, the spectral stage and the fixed-point logarithm."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from support.fixed_point import NoiseFloor, compute_log2_q8
from support.sounds import render_anechoic_talker
from tragus.audio.decimator import DECIMATOR_TAPS_Q15
from tragus.audio.resampler import make_block_resampler
from tragus.audio.samples import to_q31
from tragus.dsp.covariance import IMAGINARY, LEFT, REAL, RIGHT
from tragus.dsp.spectral_stage import SpectralStage


def test_decimator_equals_its_fir_filter_across_blocks():
    audio = np.random.default_rng(0).integers(-(2**30), 2**30, (9_216, 2), np.int32)
    padded = np.pad(audio.astype(int), [(60, 0), (0, 0)], "edge")
    expected = sliding_window_view(padded, 63, axis=0)[::3] @ DECIMATOR_TAPS_Q15 >> 15
    blocks = [block.copy() for block in make_block_resampler(48_000, 1_024)(audio)]
    np.testing.assert_array_equal(np.concatenate(blocks), expected)


def test_decimator_passes_speech_and_attenuates_aliases():
    frequencies_hz, response = signal.freqz(DECIMATOR_TAPS_Q15 / 2**15, fs=48_000)
    gains_db = 20 * np.log10(np.abs(response))
    assert np.abs(gains_db[frequencies_hz < 6_700]).max() < 0.1
    assert gains_db[frequencies_hz > 9_300].max() < -50


def test_covariance_has_level_ratio_and_phase_of_latest_block_after_reset():
    noise = 0.05 * np.random.default_rng(0).standard_normal(16_384)
    stage = SpectralStage()
    covariance = stage.process_block(to_q31(render_anechoic_talker(40)[-1_024:])).pairs[0]["mixture_covariance"][0]
    stage.reset()
    list(stage.iterate_spectra(to_q31(np.stack([noise, 0.5 * np.roll(noise, 1)], axis=1))))
    assert covariance[RIGHT].sum() / covariance[LEFT].sum() == pytest.approx(0.25, rel=0.02)
    at_4_khz = covariance[:, 120:137].sum(axis=1)  # where one sample is a quarter of a cycle
    assert np.arctan2(at_4_khz[IMAGINARY], at_4_khz[REAL]) == pytest.approx(-np.pi / 2, abs=0.05)


def test_noise_floor_equals_reference_formula():
    reference = NoiseFloor()
    for spectrum in SpectralStage().iterate_spectra(to_q31(render_anechoic_talker(20))):
        pair = spectrum.pairs[0][0]
        np.testing.assert_array_equal(pair["noise"]["floor"], reference.track_floor(pair["power"].copy()))
    assert reference.block_index > 24  # so every subwindow has been reused


@given(st.integers(1, 2**63 - 1))
def test_log2_formula_is_within_two_q8_steps(value):
    """The feature and export tests show that the kernels compute this formula exactly."""
    assert compute_log2_q8(value) == pytest.approx(256 * np.log2(float(value)), abs=2)
