"""Ground truth of scenes with known speaker turns."""

import numpy as np

from tragus.framing import HOP_SIZE
from tragus_training.scenes.scene import Scene, SpeakerTurn
from tragus_training.scenes.truth import compute_truth

BLOCK_COUNT = 100
BLOCK_HOPS = 4


def make_truth(*turns, events=()):
    """Take turns as (start block, end block, degrees), and non-speech events as (start block, end block)."""

    def make_turn(start, end, lateral_deg):
        power = np.zeros(BLOCK_COUNT * BLOCK_HOPS)
        power[start * BLOCK_HOPS : end * BLOCK_HOPS] = 1
        return SpeakerTurn(np.full(len(power), lateral_deg), power)

    audio = np.zeros((BLOCK_COUNT * BLOCK_HOPS * HOP_SIZE, 2))
    hops = [range(start * BLOCK_HOPS, end * BLOCK_HOPS) for start, end in events]
    return compute_truth(
        Scene(audio, [make_turn(*turn) for turn in turns], non_speech_hops=hops), BLOCK_HOPS * HOP_SIZE
    )
