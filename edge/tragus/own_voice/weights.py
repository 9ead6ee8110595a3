"""The weights of the three own-voice networks, which serve every device.

tools/own_voice.py trains them in the order of the fields here, each on the outputs of those before it.
"""

from functools import cache
from pathlib import Path

import numpy as np

from tragus.own_voice.classifier import CLASSIFIER_WEIGHTS
from tragus.own_voice.mask import MASK_WEIGHTS

WEIGHTS_PATH = Path(__file__).with_name("weights.npy")

OWN_VOICE_WEIGHTS = np.dtype(
    [
        ("activity", CLASSIFIER_WEIGHTS),
        ("mask", MASK_WEIGHTS),
        ("sharpness", np.float32),  # scales the SRP map to logits
        ("double_talk", CLASSIFIER_WEIGHTS),
    ]
)


@cache
def load_bundled_weights() -> np.ndarray:
    """Return an array of one OWN_VOICE_WEIGHTS record."""
    return np.load(WEIGHTS_PATH)
