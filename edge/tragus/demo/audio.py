"""The array recording before and after beamforming, as files to listen to."""

from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile

from tragus._support.files import replace_atomically
from tragus.analysis import analyze
from tragus.demo import ARRAY_MICS_MM, ARRAY_RECORDING

_PEAK_LEVEL = 0.9  # of full scale


def write_audio_comparison(output_directory: Path) -> tuple[Path, Path]:
    """Write the first microphone and the steered audio with one gain for both, and return their paths."""
    microphones, rate = soundfile.read(ARRAY_RECORDING, dtype="int16")
    steered = analyze(microphones, None, rate, mics_mm=ARRAY_MICS_MM, features=False, steered_audio=True)["audio"]
    signals = np.array([microphones[:, 0], steered], float)
    signals *= _PEAK_LEVEL / np.abs(signals).max()

    output_directory.mkdir(parents=True, exist_ok=True)
    paths = output_directory / "before.wav", output_directory / "after.wav"
    for path, signal in zip(paths, signals, strict=True):
        encoded = BytesIO()  # so that a full disk is an OSError
        soundfile.write(encoded, signal, rate, format="WAV")
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(encoded.getvalue())
    return paths
