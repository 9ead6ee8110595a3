"""The integer features, from samples to the network's inputs."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from support import fixed_point
from support.reference_features import compute_reference_features
from support.sounds import DATA_DIRECTORY, RATE, read_dry_speech, render_anechoic_talker
from tragus.audio.resampler import make_block_resampler
from tragus.audio.samples import to_q31
from tragus.demo import RECORDING
from tragus.dsp.covariance import LEFT
from tragus.dsp.fixed_point import LEVEL_STEP_DB
from tragus.dsp.spectral_stage import PAIR_SPECTRUM, SpectralStage
from tragus.errors import InputError
from tragus.features.extractor import FeatureExtractor
from tragus.features.filterbank import compute_gammatone_gains
from tragus.features.front_end import FrontEnd
from tragus.features.mask_features import LOCAL_COHERENCE, OVER_FLOOR, OVER_PEAK
from tragus.features.settings import (
    DIRECT_PATH,
    DIRECT_PATH_WEIGHT,
    FINE_STRUCTURE,
    MASK_FEATURE_COUNT,
    MIXTURE,
    NOISE,
    Features,
    FrontEndSettings,
    MaskWeights,
)
from tragus.features.tables import make_feature_tables, make_steering_table
from tragus.models.tflite import load_model

DEFAULT_SETTINGS = FrontEndSettings()
ZERO_LAG_INDEX = 32  # with the default settings
SMALL_MASK_SETTINGS = FrontEndSettings(
    mask_weights=MaskWeights(
        tuple(tuple((7 * row + 11 * column) % 31 - 15 for column in range(15)) for row in range(4)),
        (200, -150, 90, -60, 0),
    )
)
FORMAT_2_SETTINGS = load_model(DATA_DIRECTORY / "format2.tflite").info.front_end
BUNDLED_SETTINGS = load_model("head").info.front_end


def compute_features(audio, settings=DEFAULT_SETTINGS, rate=RATE, split_indices=()):
    resample = make_block_resampler(rate, settings.block_size)
    blocks = [block.copy() for chunk in np.split(to_q31(audio), split_indices) for block in resample(chunk)]
    return FrontEnd(settings).process(np.concatenate(blocks))


def allocate_features(settings):
    return Features(*(np.zeros(shape, np.int8) for shape in settings.shapes.values()))


def get_gains_q10(settings):
    return make_feature_tables(settings)[0]["filterbank"]["gains"][: settings.band_count].astype(int)


def assert_features_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def make_delayed_noise(lag_samples, sample_count=16_384, seed=0):
    noise = 0.05 * np.random.default_rng(seed).standard_normal(sample_count)
    return np.stack([noise, np.roll(noise, lag_samples)], axis=1)


def make_square_wave(half_period, polarity, rate):
    """Return 6 blocks of faint noise and 12 at full scale. A `half_period` of None gives random signs."""
    sample_count = 12 * 1_024 * rate // RATE
    rng = np.random.default_rng(0)
    if half_period:
        is_high = np.arange(sample_count) // (half_period * rate // RATE) % 2
    else:
        is_high = rng.integers(2, size=sample_count)
    wave = np.where(is_high, 1.0, -1.0)
    if rate == 48_000:
        wave *= 0.45  # headroom for the decimator's overshoot, which saturates by design
    noise = rng.normal(0, 0.003, (sample_count // 2, 2))
    return np.concatenate([noise, np.stack([wave, polarity * wave], axis=1)])


def test_wu2020_settings_give_65_lags_by_32_bands_per_frame():
    features = compute_features(render_anechoic_talker(30), FrontEndSettings(block_size=256, window="hamming"))
    assert features.ccf[..., MIXTURE].shape == (156, 65, 32)
    assert features.ild[..., MIXTURE].shape == (156, 32)


@pytest.mark.parametrize(
    ("block_size", "window", "max_ccf_mean", "max_ccf_p99", "max_ild_mean_db"),
    [(1_024, "hann", 0.025, 0.15, 0.25), (256, "hamming", 0.06, 0.4, 0.5)],
)
def test_features_match_time_domain_gammatone_filters(block_size, window, max_ccf_mean, max_ccf_p99, max_ild_mean_db):
    """Hold the bounds of docs/fixed-point.md, which come from windowing before filtering and not from rounding."""
    settings = FrontEndSettings(block_size=block_size, window=window)
    audio = make_delayed_noise(5) * (1, 0.5) + 0.1 * np.random.default_rng(1).normal(0, 0.05, (16_384, 2))
    features = compute_features(audio, settings)
    expected_ccf, expected_ild_db = compute_reference_features(audio, settings)
    ccf_errors = np.abs(features.ccf[..., MIXTURE] / 128 - expected_ccf)[2:]
    ild_errors_db = np.abs(features.ild[..., MIXTURE] * LEVEL_STEP_DB - expected_ild_db)[2:]
    assert ccf_errors.mean() < max_ccf_mean
    assert np.percentile(ccf_errors, 99) < max_ccf_p99
    assert ild_errors_db.mean() < max_ild_mean_db


@pytest.mark.parametrize("gain_db", [0, -29])
def test_rounding_error_is_at_most_three_ccf_steps_and_one_ild_step(gain_db):
    audio = render_anechoic_talker(-40)[: 32 * 1_024] * 10 ** (gain_db / 20)
    high_passed = signal.lfilter([1, -1], [1, -127 / 128], audio - audio[0], axis=0).T
    frames = sliding_window_view(np.pad(high_passed, [(0, 0), (256, 0)]), 512, axis=1)[:, ::256]
    left, right = np.fft.rfft(frames * signal.get_window("hann", 512))[..., :256].reshape(2, 32, 4, 256)
    gains = compute_gammatone_gains(DEFAULT_SETTINGS.centres_hz)
    left_power, right_power = ((np.abs(stft) ** 2).sum(axis=1) @ gains.T for stft in (left, right))
    phasors = np.exp(2j * np.pi * np.outer(DEFAULT_SETTINGS.lags_samples, np.arange(256)) / 512)
    expected_ccf = (((right * left.conj()).sum(axis=1)[:, None] * phasors) @ gains.T).real
    expected_ccf /= np.sqrt(left_power * right_power)[:, None]
    expected_ild = 10 * np.log10(right_power / left_power) / LEVEL_STEP_DB
    is_scored = np.minimum(left_power, right_power) > 1e-5  # about -95 dBFS, below which rounding dominates

    features = compute_features(audio)
    assert is_scored.mean() > 0.35
    assert np.abs(features.ccf[..., MIXTURE] - 128 * expected_ccf).max(axis=1)[is_scored].max() <= 3
    assert np.abs(features.ild[..., MIXTURE] - expected_ild)[is_scored].max() <= 1


@given(st.sampled_from([16_000, 48_000]), st.lists(st.integers(0, 20_000), max_size=12))
def test_features_do_not_depend_on_chunk_boundaries(rate, split_indices):
    audio = render_anechoic_talker(20)[6_000:26_000]
    chunked = compute_features(audio, rate=rate, split_indices=sorted(split_indices))
    assert_features_equal(chunked, compute_features(audio, rate=rate))


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize("half_period", [2, 7, 100, 700, None])
@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("settings", [DEFAULT_SETTINGS, BUNDLED_SETTINGS], ids=["onset rule", "mask estimator"])
def test_full_scale_gives_same_features_as_12_db_lower(rate, half_period, polarity, settings):
    audio = make_square_wave(half_period, polarity, rate)
    full_scale = compute_features(audio, settings, rate)
    attenuated = compute_features(audio / 4, settings, rate)
    ccf_errors = np.abs(full_scale.ccf.astype(int) - attenuated.ccf).max(axis=1)
    level_errors = np.abs(full_scale.levels.astype(int) - attenuated.levels)

    onset_index = 6
    is_scored = attenuated.levels[..., -1] > 0
    is_scored[:onset_index] = False
    onset_bands = is_scored[onset_index]
    assert is_scored.sum() >= 12
    assert attenuated.ccf[onset_index, :, onset_bands, DIRECT_PATH].any()
    assert ccf_errors[is_scored, MIXTURE].max() <= 3
    assert level_errors[is_scored, -1].max() <= 2
    assert ccf_errors[onset_index, onset_bands, DIRECT_PATH].max() <= 6
    assert level_errors[onset_index, onset_bands, DIRECT_PATH_WEIGHT].max() <= 2


@pytest.mark.parametrize("half_period", [1, 7, None])
def test_bundled_mask_estimator_equals_its_int64_formula(half_period):
    """Saturate its inputs by digital silence and then full scale, to show that its 16-bit sums do not wrap."""
    samples = to_q31(make_square_wave(half_period, -1, RATE))
    samples[: 6 * 1_024] = 0
    weights = np.array(BUNDLED_SETTINGS.mask_weights.hidden), np.array([BUNDLED_SETTINGS.mask_weights.output])
    tables = get_gains_q10(BUNDLED_SETTINGS), make_steering_table(BUNDLED_SETTINGS)
    features = FrontEnd(BUNDLED_SETTINGS).process(samples)
    mask_inputs = list(FrontEnd(BUNDLED_SETTINGS).iterate_mask_features(samples))
    for index, (normalized, mask_features) in enumerate(mask_inputs):
        direct_path = (fixed_point.run_mask_network(mask_features, *weights) * normalized).sum(axis=0) >> 9
        expected_ccf, expected_ild = fixed_point.compute_ccf_and_ild(direct_path, 2**20, *tables)
        np.testing.assert_array_equal(features.ccf[index, ..., DIRECT_PATH], expected_ccf)
        np.testing.assert_array_equal(features.ild[index, :, DIRECT_PATH], expected_ild)
    assert max(np.abs(mask_features).max() for _, mask_features in mask_inputs) == 127


def test_mask_weights_that_could_overflow_are_rejected():
    MaskWeights(((18,) * MASK_FEATURE_COUNT + (700,),), (1, 0))
    with pytest.raises(InputError, match="overflow"):
        MaskWeights(((18,) * MASK_FEATURE_COUNT + (800,),), (1, 0))


@given(st.integers(0, 2**32))
def test_compiled_logarithm_and_division_are_exact_for_any_power(seed):
    """Compare the fine structure, which takes the logarithm of each bin and divides sums of those in float32."""
    rng = np.random.default_rng(seed)
    pair = np.zeros(1, PAIR_SPECTRUM)
    pair["frame_count"] = 4
    extractor = FeatureExtractor(DEFAULT_SETTINGS)
    features = allocate_features(DEFAULT_SETTINGS)
    reference = fixed_point.FineStructure(get_gains_q10(DEFAULT_SETTINGS))
    for _ in range(3):
        pair["power"] = rng.integers(2**63, size=256) >> rng.integers(0, 4, 256) + rng.integers(60)
        extractor.extract_features(pair, features)
        expected = reference.compute_features(pair["power"][0])
        np.testing.assert_array_equal(features.levels[:, FINE_STRUCTURE : FINE_STRUCTURE + 3].T, expected)


def test_local_coherence_by_float32_division_equals_its_integer_formula():
    samples = to_q31(np.concatenate([render_anechoic_talker(20), make_square_wave(None, 1, RATE)]))
    previous = np.zeros((1, 4, 256), int)
    for normalized, features in FrontEnd(DEFAULT_SETTINGS).iterate_mask_features(samples):
        normalized = normalized.astype(int)
        weights = np.minimum(features[:, OVER_FLOOR] + 2, features[:, OVER_PEAK] + 3).clip(0, 32)
        weighted = weights[:, None] * normalized >> 10
        padded = np.concatenate([previous, weighted, weighted[-1:]])
        for frame in range(4):
            expected = fixed_point.compute_local_features(normalized[frame], padded[frame : frame + 3].sum(axis=0))
            np.testing.assert_array_equal(features[frame, LOCAL_COHERENCE:], expected)
        previous = weighted[-1:]


def test_extractors_share_one_spectrum_without_modifying_it():
    samples = to_q31(render_anechoic_talker(20))
    expected = FrontEnd(BUNDLED_SETTINGS).process(samples)
    extractors = FeatureExtractor(BUNDLED_SETTINGS), FeatureExtractor(BUNDLED_SETTINGS)
    features = allocate_features(BUNDLED_SETTINGS)
    for index, spectrum in enumerate(SpectralStage().iterate_spectra(samples)):
        pair = spectrum.pairs[0]
        original_bytes = pair.tobytes()
        for extractor in extractors:
            extractor.extract_features(pair, features)
            assert_features_equal(features, [array[index] for array in expected])
        assert pair.tobytes() == original_bytes
    assert pair["mixture_covariance"][0, LEFT].any()


def test_decimator_overshoot_saturates_without_wrapping():
    wave = np.where(np.arange(12_288) // 60 % 2, 1.0, -1.0)
    features = compute_features(np.stack([wave, wave * 0.5], axis=1), rate=48_000)
    band_index = 6  # of the 400 Hz fundamental
    assert features.ccf[-1, ZERO_LAG_INDEX, band_index, MIXTURE] >= 125
    assert features.ild[-1, band_index, MIXTURE] * LEVEL_STEP_DB == pytest.approx(-6, abs=0.5)


@given(st.sampled_from([16_000, 48_000]), st.tuples(*[st.integers(-(2**30), 2**30)] * 2))
def test_dc_offset_does_not_change_features(rate, offsets):
    samples = to_q31(render_anechoic_talker(20)[6_000:18_288])
    with_offset = compute_features(samples + np.array(offsets, np.int32), rate=rate)
    assert_features_equal(with_offset, compute_features(samples, rate=rate))


def test_digital_silence_gives_zero_ccf_and_ild():
    silence = np.zeros((8_192, 2))
    features = compute_features(np.concatenate([silence, make_delayed_noise(3), silence]))
    assert not features.ccf[:8].any()
    assert not features.ild[:8].any()
    assert features.ccf[9, :, :, MIXTURE].sum(axis=1).argmax() == ZERO_LAG_INDEX + 3
    assert not features.ccf[-1, :, :, :NOISE].any()


def test_direct_path_ccf_peaks_at_onset_and_noise_ccf_at_stationary_source():
    audio = make_delayed_noise(-9, 49_152)
    audio[-1_024:] += 4 * make_delayed_noise(6, 1_024, seed=1)
    features = compute_features(audio)
    peak_lags = features.ccf[-1].sum(axis=1).argmax(axis=0) - ZERO_LAG_INDEX
    assert (peak_lags[DIRECT_PATH], peak_lags[NOISE]) == (6, -9)
    assert features.levels[-1, :, DIRECT_PATH_WEIGHT].mean() > 5 * features.levels[-2, :, DIRECT_PATH_WEIGHT].mean()


@pytest.mark.parametrize(
    ("settings", "digest_prefix"),
    [
        (DEFAULT_SETTINGS, "e640103904db798d"),
        (SMALL_MASK_SETTINGS, "edd0d2e65d886ae8"),
        (FORMAT_2_SETTINGS, "132eaa1c"),
    ],
    ids=["format 1", "small mask estimator", "format 2"],
)
def test_features_equal_those_of_released_models(settings, digest_prefix):
    """Fail on any change of arithmetic. That needs a new model format, with the old arithmetic kept for old ones."""
    features = compute_features(soundfile.read(RECORDING, dtype="int32")[0], settings)
    assert hashlib.sha256(b"".join(array.tobytes() for array in features)).hexdigest().startswith(digest_prefix)


def test_mask_features_are_invariant_to_channel_swap():
    samples = to_q31(render_anechoic_talker(40))
    _, original = list(FrontEnd(DEFAULT_SETTINGS).iterate_mask_features(samples))[20]
    _, swapped = list(FrontEnd(DEFAULT_SETTINGS).iterate_mask_features(samples[:, ::-1]))[20]
    assert np.abs(original - swapped).mean() < 0.5
    assert np.abs(original).max() <= 127


def test_bundled_mask_selects_talker_under_louder_stationary_source():
    settings = replace(DEFAULT_SETTINGS, mask_weights=BUNDLED_SETTINGS.mask_weights)
    speech = np.concatenate([np.zeros(RATE), read_dry_speech()])
    audio = np.stack([speech, np.roll(speech, 6)], axis=1) / 2 + make_delayed_noise(-9, 3 * RATE)
    features = compute_features(audio, settings)
    band_weights = features.levels[16:, None, :, DIRECT_PATH_WEIGHT, None].astype(int)
    peak_lags = (features.ccf[16:] * band_weights).sum(axis=(0, 2)).argmax(axis=0) - ZERO_LAG_INDEX
    assert (peak_lags[DIRECT_PATH], peak_lags[NOISE]) == (6, -9)
