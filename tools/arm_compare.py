"""Both halves of tools/arm_check.sh: `write FILE` on one machine, and then `compare FILE` on the other."""

import platform
import sys

import numpy as np
import soundfile

from tragus import Localizer
from tragus.audio.resampler import make_block_resampler
from tragus.demo import RECORDING
from tragus.dsp.spectral_stage import SpectralStage
from tragus.features.front_end import FrontEnd
from tragus.framing import BLOCK_SIZE
from tragus.models.runner import Network
from tragus.models.tflite import list_bundled_models, load_model
from tragus.own_voice.detection import OwnVoiceDetector
from tragus.own_voice.tables import make_voice_tables
from tragus.own_voice.weights import load_bundled_weights
from tragus_convert.own_voice import make_example_voice


def compute_results() -> dict[str, np.ndarray]:
    """Return each stage's output for the demo recording, with every bundled model."""
    audio = soundfile.read(RECORDING, dtype="int32")[0]
    results = {}
    for name in list_bundled_models():
        model = load_model(name)
        for rate, samples in ((16_000, audio), (48_000, audio.repeat(3, axis=0))):
            blocks = [block.copy() for block in make_block_resampler(rate, BLOCK_SIZE)(samples)]
            features = FrontEnd(model.info.front_end).process(np.concatenate(blocks))
            azimuths_deg = [estimate.azimuth_deg for estimate in Localizer(model, rate).process(samples)]
            results[f"{name} at {rate} Hz: features"] = np.concatenate([array.ravel() for array in features])
            results[f"{name} at {rate} Hz: int8 outputs"] = Network(model).run_sequence_int8(features)
            results[f"{name} at {rate} Hz: azimuths"] = np.array(azimuths_deg, float)
    return results | {"own voice: logits": compute_own_voice_logits(audio)}


def compute_own_voice_logits(audio: np.ndarray) -> np.ndarray:
    """Run the detector on the demo's talkers, under its left channel reversed as an own voice from ahead."""
    info = load_model("head").info
    detector = OwnVoiceDetector(make_voice_tables(make_example_voice(info), info), load_bundled_weights())
    mixture = audio[::-1, [0, 0]] // 2 + audio // 8
    return np.array([detector.process_pair(spectrum.pairs[0]) for spectrum in SpectralStage().iterate_spectra(mixture)])


if __name__ == "__main__":
    action, path = sys.argv[1:]
    if action == "write":
        np.savez(path, **compute_results())
        sys.exit()
    expected = np.load(path)
    matches = {key: np.array_equal(values, expected[key], equal_nan=True) for key, values in compute_results().items()}
    for key, is_equal in matches.items():
        print(f"{key} {'identical' if is_equal else 'DIFFERENT'} on {platform.machine()} ({expected[key].size} values)")
    sys.exit(not all(matches.values()))
