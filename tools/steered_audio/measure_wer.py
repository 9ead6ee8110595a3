"""Measures Whisper's word error rate on one microphone and on the steered audio, and prints a Markdown table.

    python tools/steered_audio/measure_wer.py SPEECH_DIRECTORY MACHINE_FILE DIFFUSE_FILE

SPEECH_DIRECTORY has one directory of utterances for each talker. The reference is Whisper's own transcript of the dry
speech, so it is model-labelled. The script needs faster-whisper and safetensors, which Tragus does not depend on.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scenes import (
    add_diffuse_noise,
    add_source,
    make_circle_mm,
    read_sound,
    record_audio,
    simulate_array,
    simulate_response,
)
from whisper_model import Recognizer

from tragus import Localizer
from tragus.beamforming import LATENCY_SAMPLES
from tragus.framing import SAMPLE_RATE
from tragus_training.acoustics.room import Room

CONDITIONS = ("quiet", "machine", "television", "diffuse")
SNR_DB = {"machine": 0.0, "television": 5.0, "diffuse": 5.0}
BACKGROUND_DB = {"quiet": -35.0, "machine": -20.0, "television": -20.0}
SQUARE_MM = make_circle_mm(40.5, 4, 45.0)  # 57 mm a side
PAIR_CHANNELS = [0, 3]  # the square's front side, so that both devices have the same plain microphone

_SCENE_SIZE = 32 * SAMPLE_RATE
_LEAD_IN_SIZE = 3 * SAMPLE_RATE  # not transcribed; the rest fits Whisper's window
_PAUSE_SIZE = SAMPLE_RATE // 2
_BOOTSTRAP_COUNT = 2_000


def iterate_passages(speech_directory: Path, rng: np.random.Generator) -> Iterator[list[tuple[Path, int]]]:
    """Yield each scene's utterances with their first samples. The talker changes after every second one."""
    talkers = [sorted(directory.iterdir()) for directory in sorted(speech_directory.iterdir())]
    turns = [paths[index : index + 2] for paths in talkers for index in range(0, len(paths), 2)]
    passage: list[tuple[Path, int]] = []
    start = _LEAD_IN_SIZE
    for path in (path for index in rng.permutation(len(turns)) for path in turns[index]):
        size = len(read_sound(path)) + _PAUSE_SIZE
        if passage and start + size > _SCENE_SIZE:
            yield passage
            passage = []
            start = _LEAD_IN_SIZE
        if start + size <= _SCENE_SIZE:
            passage.append((path, start))
            start += size


def simulate_conditions(
    passage: list[tuple[Path, int]], arguments: argparse.Namespace, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, list[tuple[float, float]]]]:
    """Yield each condition's name, its (samples, 4) audio and its ignored sectors, in one random room."""
    room = Room(simulate_array(SQUARE_MM, 1.0, rng).response, rng.uniform(0.3, 0.6), rng)
    side = rng.choice([-1, 1])
    interferer_deg = side * rng.uniform(40, 70)
    interferer_response = simulate_response(room, interferer_deg, 0.0, 2.0)
    talker_responses = {
        talker: simulate_response(room, -side * rng.uniform(0, 70), rng.uniform(0, 30), 1.5)
        for talker in sorted({path.parent for path, _ in passage})
    }
    speech = np.zeros((len(SQUARE_MM), _SCENE_SIZE), np.float32)
    for path, start in passage:
        add_source(speech, read_sound(path), talker_responses[path.parent], start, 0.0)

    other_paths = [
        path for path in sorted(arguments.speech_directory.glob("*/*")) if path.parent not in talker_responses
    ]
    interferers = {
        "machine": read_sound(arguments.machine_file),
        "television": np.concatenate([read_sound(path) for path in rng.choice(other_paths, 12)]),
    }
    for condition in CONDITIONS:
        audio = speech.copy()
        diffuse_db = -SNR_DB[condition] if condition == "diffuse" else BACKGROUND_DB[condition]
        diffuse = read_sound(arguments.diffuse_file)
        add_diffuse_noise(audio, np.roll(diffuse, rng.integers(len(diffuse))), room, diffuse_db)
        if condition in interferers:
            add_source(
                audio, np.resize(interferers[condition], _SCENE_SIZE), interferer_response, 0, -SNR_DB[condition]
            )
        ignored = [(interferer_deg - 20, interferer_deg + 20)] if condition == "television" else []
        yield condition, record_audio(audio, rng), ignored


def steer_audio(audio: np.ndarray, localizer: Localizer) -> np.ndarray:
    blocks = [estimate.audio for estimate in localizer.process(audio)]
    return np.concatenate([*blocks, localizer.flush_audio()])[LATENCY_SAMPLES:] / 2**15


def split_words(transcript: str) -> list[str]:
    return re.findall(r"[a-z0-9']+", transcript.lower())


def count_word_errors(reference: list[str], hypothesis: list[str]) -> int:
    """Return the edit distance, capped at the reference's length so that one looping transcript cannot dominate."""
    distances = list(range(len(hypothesis) + 1))
    for row, expected in enumerate(reference, 1):
        previous, distances = distances, [row]
        for column, word in enumerate(hypothesis):
            distances.append(min(previous[column] + (word != expected), previous[column + 1] + 1, distances[-1] + 1))
    return min(distances[-1], len(reference))


def format_row(name: str, counts: np.ndarray) -> str:
    """Format (scenes, 4) `counts`: the words, then the errors of the microphone, the array and the pair."""
    resamples = np.random.default_rng(0).integers(len(counts), size=(_BOOTSTRAP_COUNT, len(counts)))
    resampled = counts[resamples].sum(axis=1)
    totals = counts.sum(axis=0)
    cells = [name, f"{totals[0]:,}", f"{totals[1] / totals[0]:.1%}"]
    for column in (2, 3):
        low, high = np.percentile(100 * (resampled[:, column] - resampled[:, 1]) / resampled[:, 0], [2.5, 97.5])
        cells += [f"{totals[column] / totals[0]:.1%}", f"{low:+.1f} to {high:+.1f}"]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech_directory", type=Path)
    parser.add_argument("machine_file", type=Path, help="a noise that plays from one direction")
    parser.add_argument("diffuse_file", type=Path, help="a noise that plays from all around")
    parser.add_argument("--words", type=int, default=1_000, help="the minimum for each condition")
    arguments = parser.parse_args()

    recognizer = Recognizer()
    rng = np.random.default_rng(0)
    counts: dict[str, list[list[int]]] = {condition: [] for condition in CONDITIONS}
    word_count = 0
    for passage in iterate_passages(arguments.speech_directory, rng):
        dry = np.zeros(_SCENE_SIZE, np.float32)
        for path, start in passage:
            dry[start : start + len(read_sound(path))] = read_sound(path)
        reference = split_words(recognizer.transcribe_audio(dry[_LEAD_IN_SIZE:]))
        for condition, audio, ignored in simulate_conditions(passage, arguments, rng):
            array = Localizer(mics_mm=SQUARE_MM.tolist(), ignore=ignored, steered_audio=True)
            pair = Localizer(pair_mm=57.3, ignore=ignored, steered_audio=True)
            signals = audio[:, 0], steer_audio(audio, array), steer_audio(audio[:, PAIR_CHANNELS], pair)
            hypotheses = [split_words(recognizer.transcribe_audio(signal[_LEAD_IN_SIZE:])) for signal in signals]
            counts[condition].append([len(reference), *(count_word_errors(reference, words) for words in hypotheses)])
        word_count += len(reference)
        if word_count >= arguments.words:
            break
    else:
        raise SystemExit(f"{arguments.speech_directory} has {word_count} words, fewer than --words {arguments.words}")

    print("| Condition | Words | One microphone | Four, steered | Change, points | Pair, steered | Change, points |")
    print("|---|---|---|---|---|---|---|")
    for condition in CONDITIONS:
        print(format_row(condition, np.array(counts[condition])))
    print(format_row("the three noises", np.sum([counts[condition] for condition in SNR_DB], axis=0)))


if __name__ == "__main__":
    main()
