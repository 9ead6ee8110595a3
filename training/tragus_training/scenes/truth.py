"""The ground truth of each block of a scene, for the training loss and for scoring."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from tragus.framing import HOP_S, HOP_SIZE
from tragus_training.scenes.scene import Scene

TALKER_COUNT = 3  # ordered by the time since they last spoke
EVENT_HANGOVER_S = 0.4  # a detection is attributed to a word or a non-speech event until this long after its end
# Stored in data sets, so the field names are fixed.
TRUTH = np.dtype(
    [
        ("azimuth_deg", np.float32, TALKER_COUNT),  # the lateral angle
        ("silent_s", np.float32, TALKER_COUNT),  # time since the last speech; infinite for an unused slot
        ("turn_s", np.float32, TALKER_COUNT),  # time since the turn started
        ("activity", np.float32, TALKER_COUNT),  # fraction of the last 320 ms with speech
        ("power", np.float32, TALKER_COUNT),  # smoothed with a time constant of about 130 ms
        ("sound", np.int16),  # the number of the current non-speech event, from 1; 0 for none
        ("scene", [("kind", "S12"), ("noise", "S8"), ("snr_db", np.float32), ("rt60_s", np.float32)]),
    ]
)
_TALKER_FIELDS = ("azimuth_deg", "silent_s", "turn_s", "activity", "power")
_ACTIVITY_HOPS = 20
_POWER_HOPS = 8


def compute_truth(scene: Scene, block_size: int, angles_deg: Sequence[np.ndarray] | None = None) -> np.ndarray:
    """Return a TRUTH record for each block. `angles_deg`, (turns, hops), replaces the turns' lateral angles."""
    block_hops = block_size // HOP_SIZE
    last_hops = np.arange(1, len(scene.audio) // block_size + 1) * block_hops - 1
    talkers = np.zeros((len(last_hops), len(scene.turns) + TALKER_COUNT), [(name, float) for name in _TALKER_FIELDS])
    talkers["silent_s"] = np.inf
    for index, turn in enumerate(scene.turns):
        talker = talkers[:, index]
        is_active = turn.power > 0
        last_active_hops = np.maximum.accumulate(np.where(is_active, np.arange(len(is_active)), -np.inf))
        # An estimate is used until the next one, so its reference is the angle half a block later.
        angle_deg = turn.lateral_deg if angles_deg is None else angles_deg[index]
        talker["azimuth_deg"] = angle_deg.take(last_hops + 1 + block_hops // 2, mode="clip")
        talker["silent_s"] = (last_hops - last_active_hops[last_hops]) * HOP_S
        talker["turn_s"] = (last_hops + 1 - is_active.argmax()) * HOP_S
        talker["activity"] = np.convolve(is_active, np.ones(_ACTIVITY_HOPS))[last_hops] / _ACTIVITY_HOPS
        talker["power"] = signal.lfilter([1], [_POWER_HOPS, 1 - _POWER_HOPS], turn.power)[last_hops]

    truth = np.zeros(len(last_hops), TRUTH)
    most_recent = np.argsort(talkers["silent_s"], axis=1, kind="stable")[:, :TALKER_COUNT]
    for name in _TALKER_FIELDS:
        truth[name] = np.take_along_axis(talkers[name], most_recent, axis=1)
    for number, hops in enumerate(scene.non_speech_hops, 1):
        truth["sound"][(last_hops >= hops.start) & (last_hops < hops.stop + EVENT_HANGOVER_S / HOP_S)] = number
    truth["scene"] = scene.kind, scene.noise_type, scene.snr_db, scene.rt60_s
    return truth
