"""The check of each channel of an array or of two hearing aids, against the other channels.

It does not use the microphones' positions, which may be what is wrong.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tragus.audio.channels import Channels, describe_microphone
from tragus.diagnostics.faults import FAULTS, Fault
from tragus.estimate import State
from tragus.models.array import ArrayModel
from tragus.models.loading import AnyModel
from tragus.tools.doctor.report import Report
from tragus.tools.doctor.tdoa import FREQUENCIES_HZ, compute_stft, is_in_band, measure_correlations

_SELECT_RAW = "select unprocessed microphones with `channels`; `tragus boards NAME` names them and their firmware"
_DEAD = Fault("is dead", f"{FAULTS[State.LEFT_DEAD].fix}, or {_SELECT_RAW}")
_NOISY = Fault("is masked by noise that the others lack", FAULTS[State.LEFT_NOISY].fix)
_PROCESSED = Fault("is processed, on another clock or not of this device: it is out of step with the rest", _SELECT_RAW)
_INVERTED = Fault("is inverted against the others", "swap its signal wires, or clear the mixer's polarity control")
_EQUALIZE_GAINS = "set the capture gains equally under [capture.mixer], and clear that port"

_LEVEL_PERCENTILES = (10, 90)  # of the frames: the noise floor and the speech
_DEAD_ATTENUATION_DB = 25  # against the median channel, which leaves only crosstalk
_MAX_IMBALANCE_DB = 6
_MAX_EXCESS_NOISE_DB = 10  # of SNR, against the median channel
_MIN_SNR_DB = 15  # noise further under the speech is harmless
_MIN_MODULATION_DB = 3  # a channel that is steadier carries no speech
_MIN_COPY_CORRELATION = 0.9995  # of the first differences, in every clip
_MIN_RELATIVE_PEAK = 0.4  # of a channel's highest correlation peak, to the highest of all
_MAX_DELAY_MARGIN_S = 1e-3  # beyond the geometry's largest TDOA, which may be wrong too


def check_channels(report: Report, clips: Sequence[np.ndarray], model: AnyModel, channels: Channels | None) -> bool:
    """Return whether each channel of the Q31 (samples, microphones) `clips` gives a TDOA. The first is from ahead."""
    unshadowed_clips = clips if isinstance(model, ArrayModel) else clips[:1]
    faults: dict[int, Fault] = {}
    for clip in unshadowed_clips:
        faults = _find_silent_and_noisy(*_measure_levels_db(clip)) | faults
    for first, second in combinations(range(model.channel_count), 2):
        if not faults.keys() & {first, second} and all(_is_copy(clip[:, [first, second]]) for clip in clips):
            faults[second] = Fault(f"is a copy of {describe_microphone(first, channels)}", _SELECT_RAW)
    for clip in unshadowed_clips:
        if len(working := [index for index in range(model.channel_count) if index not in faults]) > 1:
            timing_faults = _find_timing_faults(clip[:, working], model.info.max_tdoa_s + _MAX_DELAY_MARGIN_S)
            faults |= {working[index]: fault for index, fault in timing_faults.items()}
    for index, fault in sorted(faults.items()):
        report.add_fault(f"{describe_microphone(index, channels)} {fault.problem}", fault.fix)
    if faults:
        return False

    _, levels_db = _measure_levels_db(clips[0])
    for index, imbalance_db in enumerate(levels_db - np.median(levels_db)):
        if abs(imbalance_db) > _MAX_IMBALANCE_DB:
            comparison = f"{abs(imbalance_db):.0f} dB {'louder' if imbalance_db > 0 else 'quieter'} than the others"
            report.add_fault(f"{describe_microphone(index, channels)} is {comparison}", _EQUALIZE_GAINS)
    return True


def find_clearest_channel(audio: np.ndarray) -> int:
    floors_db, levels_db = _measure_levels_db(audio)
    return int((levels_db - floors_db).argmax())


def _measure_levels_db(audio: np.ndarray) -> np.ndarray:
    """Return each channel's noise floor and speech level, as (2, channels). Digital silence is 0 dB."""
    frame_powers = np.square(np.abs(compute_stft(audio)[..., is_in_band(FREQUENCIES_HZ)])).sum(axis=-1)
    return 10 * np.log10(1 + np.percentile(frame_powers, _LEVEL_PERCENTILES, axis=0))


def _find_silent_and_noisy(floors_db: np.ndarray, levels_db: np.ndarray) -> dict[int, Fault]:
    snrs_db = levels_db - floors_db
    has_speech = snrs_db >= min(_MIN_MODULATION_DB, snrs_db.max() / 3)
    reference_db = np.quantile(levels_db[has_speech], 0.5, method="lower")  # processed channels are often far louder
    is_dead = levels_db < reference_db - np.where(has_speech, _DEAD_ATTENUATION_DB, _MAX_IMBALANCE_DB)
    min_snr_db = min(np.median(snrs_db[has_speech]) - _MAX_EXCESS_NOISE_DB, _MIN_SNR_DB)
    is_noisy = ~has_speech | (snrs_db < min_snr_db)
    return {index: _DEAD if is_dead[index] else _NOISY for index in np.flatnonzero(is_dead | is_noisy).tolist()}


def _is_copy(pair_audio: np.ndarray) -> bool:
    """Compare first differences, since near microphones are almost equal at low frequencies."""
    differences = np.diff(pair_audio.astype(float), axis=0)
    gram = differences.T @ differences
    return bool(abs(gram[0, 1]) > _MIN_COPY_CORRELATION * np.sqrt(gram[0, 0] * gram[1, 1]))


def _find_timing_faults(audio: np.ndarray, max_delay_s: float) -> dict[int, Fault]:
    """Find the channels that are not in step with the largest group of channels, or whose polarity is not its."""
    delays_s, peaks = measure_correlations(audio)
    strengths = np.abs(peaks) - np.eye(len(peaks))
    is_in_step = (np.abs(peaks) >= _MIN_RELATIVE_PEAK * strengths.max()) & (np.abs(delays_s) <= max_delay_s)
    lateness_s = delays_s.mean(axis=0)  # of two groups of one size, the processed one is later
    reference = np.lexsort((lateness_s, -is_in_step.sum(axis=1)))[0]
    is_in_group = is_in_step[is_in_step[reference]].any(axis=0)

    is_inverted = is_in_group & (peaks[reference] < 0)
    if 2 * is_inverted.sum() > is_in_group.sum():
        is_inverted = is_in_group & ~is_inverted
    faulty_indices = np.flatnonzero(is_inverted | ~is_in_group).tolist()
    return {index: _INVERTED if is_inverted[index] else _PROCESSED for index in faulty_indices}
