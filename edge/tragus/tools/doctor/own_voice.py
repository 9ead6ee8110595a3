"""The checks of an enrolled own voice: that it is still recognized, and that the other clips are free of it."""

from collections.abc import Iterable

import numpy as np

from tragus.errors import InputError
from tragus.framing import BIN_HZ, BLOCK_SIZE, SAMPLE_RATE
from tragus.geometry import make_delay_grid
from tragus.models.loading import AnyModel
from tragus.own_voice.enrollment import enroll
from tragus.own_voice.profile import OwnVoice
from tragus.service.config import Config
from tragus.service.factory import create_localizer
from tragus.tools.doctor.clips import Clip
from tragus.tools.doctor.report import Report

_MAX_OWN_VOICE_FRACTION = 0.25  # of a clip of another talker
_MAX_EXTERNAL_FRACTION = 0.1  # of the own voice's blocks
_IS_COMPARED_BIN = (BIN_HZ > 300) & (BIN_HZ < 4_000)
_DELAY_STEP_S = 1e-6
_MAX_GAIN_CHANGE_DB = 2.5
_MAX_DELAY_CHANGE = 0.12  # of the largest TDOA, or about 7 degrees
_DELAY_PRECISION_US = 10


def check_own_voice_absent(report: Report, clips: Iterable[np.ndarray], config: Config, model: AnyModel) -> bool:
    """Return whether `clips` at 16 kHz are free of the own voice, which does not come from the talker's position."""
    activities = [[estimate.own_voice for estimate in create_localizer(config, model).process(clip)] for clip in clips]
    voice = OwnVoice.load(str(config.own_voice))
    report.notes.append(
        f"Own voice: enrolled for {voice.device}, with a null of {voice.null_depth_db:.0f} dB. "
        f"It was active for {sum(map(sum, activities)) * BLOCK_SIZE / SAMPLE_RATE:.1f} s of the other talker's clips."
    )
    if max(map(np.mean, activities)) <= _MAX_OWN_VOICE_FRACTION:
        return True
    report.add_fault(
        "the speech was detected as the enrolled own voice, so nothing was measured",
        "keep the wearer or the loudspeaker quiet while somebody else speaks; if they were quiet, enroll again",
    )
    return False


def check_enrollment(report: Report, clip: Clip, config: Config, model: AnyModel) -> None:
    """Compare a `clip` of the own voice alone with its enrollment."""
    audio, sample_rate = clip
    try:
        current = enroll(audio, sample_rate, model, delay_us=config.capture.delay_us)
    except InputError as error:
        report.add_fault(f"the own voice could not be measured, since {error}", "correct that, and check again")
        return
    gain_db, delay_us = _measure_change(OwnVoice.load(str(config.own_voice)), current)
    estimates = create_localizer(config, model, sample_rate).process(audio)
    active_count = sum(estimate.speech or estimate.own_voice for estimate in estimates)
    external_fraction = sum(estimate.speech for estimate in estimates) / max(active_count, 1)
    report.notes.append(
        f"Own voice since enrollment: the level difference has changed by {gain_db:+.1f} dB and the time difference "
        f"by {delay_us:+.0f} us. {external_fraction:.0%} of it is reported as an external talker."
    )

    changes = []
    if abs(gain_db) > _MAX_GAIN_CHANGE_DB:
        changes.append(f"a microphone's gain has changed by {abs(gain_db):.0f} dB")
    if abs(delay_us) > max(_MAX_DELAY_CHANGE * current.widest_delay_us, _DELAY_PRECISION_US):
        changes = ["the loudspeaker, the mouth or a microphone has moved"]  # which changes the levels too
    if external_fraction > _MAX_EXTERNAL_FRACTION:
        changes.append(f"{external_fraction:.0%} of it is reported as an external talker")
    if changes:
        problem = f"the own voice no longer matches its enrollment: {', and '.join(changes)}"
        report.add_fault(problem, "correct any other problem, and then run `tragus enroll` again")


def _measure_change(enrolled: OwnVoice, current: OwnVoice) -> tuple[float, float]:
    """Return how much louder in dB, and later in microseconds, the voice has become at the right microphone."""
    level_changes_db = np.subtract(current.level_differences_db, enrolled.level_differences_db)[_IS_COMPARED_BIN]
    phase_changes_deg = np.subtract(current.phases_deg, enrolled.phases_deg)[_IS_COMPARED_BIN]
    delays_s, steering = make_delay_grid(BIN_HZ[_IS_COMPARED_BIN], _DELAY_STEP_S)
    scores = (np.exp(1j * np.radians(phase_changes_deg)) @ steering).real
    return float(np.median(level_changes_db)), 1e6 * float(delays_s[scores.argmax()])
