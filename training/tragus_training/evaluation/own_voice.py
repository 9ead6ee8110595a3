"""Scores a `Localizer` with an enrolled own voice in simulated scenes, for the table in docs/own-voice.md."""

from collections.abc import Sequence

import numpy as np

from tragus.framing import BLOCK_SIZE, HOP_SIZE
from tragus.models.confidence import TOLERANCE_DEG
from tragus_training.evaluation.evaluate import TRAGUS, LocalizerConfig, pool_scores, score_trial
from tragus_training.evaluation.report import format_markdown_table
from tragus_training.evaluation.scoring import Score
from tragus_training.evaluation.trials import Trial
from tragus_training.learning.own_voice.examples import OwnVoiceExample
from tragus_training.scenes.own_voice import OwnVoiceScene, apply_hangover
from tragus_training.scenes.scene import Scene, SpeakerTurn

_MIN_AGE_BLOCKS = 5  # an external event is scored from 320 ms after its start
_OWN_VOICE_HANGOVER_BLOCKS = 4
_EXTERNAL_HANGOVER_BLOCKS = 16
_SAME_DIRECTION_DEG = 6
_ATTENUATION_RANGES_DB = ((0, 6), (6, 12), (12, 18))


def score_own_voice_cases(example: OwnVoiceExample, *, is_enrolled: bool = True) -> dict[str, Score]:
    """Return the score of each row of the table. The truth's one talker is the external speech."""
    scene = example.scene
    block_hops = BLOCK_SIZE // HOP_SIZE
    turn = SpeakerTurn(scene.lateral_deg.repeat(block_hops), scene.is_external_speech.repeat(block_hops).astype(float))
    config = LocalizerConfig(example.model, own_voice=example.voice if is_enrolled else None)
    score = score_trial(Trial(Scene(scene.audio, [turn])), {TRAGUS: config})[TRAGUS]
    return {title: score.select_blocks(mask) for title, mask in _compute_case_masks(scene).items()}


def format_own_voice_table(examples: Sequence[OwnVoiceExample]) -> str:
    """Return Markdown. Values in brackets are without the enrolled voice."""
    enrolled = pool_scores([score_own_voice_cases(example) for example in examples])
    not_enrolled = pool_scores([score_own_voice_cases(example, is_enrolled=False) for example in examples])
    rows = []
    for title, score in enrolled.items():
        pairs = zip(_format_metrics(score), _format_metrics(not_enrolled[title]), strict=True)
        fields = [f"{value} ({reference})" if value else "" for value, reference in pairs]
        rows.append([title, *fields, f"{score.predictions['is_own_voice'].mean():.0%}"])
    return format_markdown_table(["Case", "`speech`", "Within 10°", "Median error", "`own_voice`"], rows)


def _compute_case_masks(scene: OwnVoiceScene) -> dict[str, np.ndarray]:
    is_own_voice = scene.is_own_voice_active
    is_scored = scene.is_external_active & (scene.external_age_blocks >= _MIN_AGE_BLOCKS)
    is_talker = is_scored & scene.is_external_speech
    is_single_talk = is_talker & ~apply_hangover(is_own_voice, _OWN_VOICE_HANGOVER_BLOCKS)
    is_barge_in = is_talker & is_own_voice
    is_aligned = np.abs(scene.lateral_deg - scene.own_lateral_deg) <= _SAME_DIRECTION_DEG
    is_ahead = is_aligned & (abs(scene.own_lateral_deg) <= _SAME_DIRECTION_DEG)
    masks = {
        "The own voice alone": is_own_voice & ~apply_hangover(scene.is_external_active, _EXTERNAL_HANGOVER_BLOCKS),
        "An external talker between its turns": is_single_talk & ~is_aligned,
        "The same, straight ahead and in line with it": is_single_talk & is_ahead,
    }
    for min_db, max_db in _ATTENUATION_RANGES_DB:
        is_in_range = (min_db <= -scene.level_db) & (-scene.level_db < max_db)
        masks[f"Barge-in, {min_db} to {max_db} dB quieter"] = is_barge_in & is_in_range & ~is_aligned
    masks["Barge-in, in line with it"] = is_barge_in & is_aligned
    masks["A non-speech sound during it"] = is_scored & ~is_talker & is_own_voice
    return masks


def _format_metrics(score: Score) -> tuple[str, str, str]:
    """Return the detection rate, and the accuracy and median error of the detections during external speech."""
    detection_rate = f"{score.is_detected.mean():.1%}"
    errors_deg = score.error_deg[score.is_detected & (score.truth["silent_s"][:, 0] == 0)]
    if not len(errors_deg):
        return detection_rate, "", ""
    return detection_rate, f"{np.mean(errors_deg <= TOLERANCE_DEG):.0%}", f"{np.median(errors_deg):.1f}°"
