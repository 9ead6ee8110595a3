"""The paper's data (its table 1): isolated blocks of 20 frames, around KEMAR or in one shoebox room."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import soundfile
import soxr
from scipy import signal

from tragus.framing import HOP_SIZE, SAMPLE_RATE
from tragus_training.acoustics.array_response import DIRECTION_GRID, ArrayResponse
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.acoustics.shoebox import Shoebox
from tragus_training.data.corpus import AUDIO_SUFFIXES, find_files, read_source_signals
from tragus_training.learning.grid import AZIMUTHS_DEG
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.scenes.renderer import SceneRenderer, spatialize_loop
from tragus_training.scenes.scene import Scene, SpeakerTurn, compute_speech_power

_BLOCK_HOPS = 21
_BLOCK_SAMPLES = _BLOCK_HOPS * HOP_SIZE
_TRAINING_NOISES = ("babble", "destroyerops", "factory1")
_TRAINING_SNRS_DB = (-20, -5, 10, 25, np.inf)
_TEST_NOISES = ("white", "buccaneer1", "m109")
_TEST_SNRS_DB = (-10, 0, 10, 20, 30)
_RT60S_S = (0.1, 0.3, 0.5)
_GRID_INDICES = AZIMUTHS_DEG.astype(int) + 90
_RMS_LEVEL = 0.03
_BLOCKS_PER_SCENE = 12


@dataclass(frozen=True)
class Environment:
    responses: np.ndarray  # (37, 2, taps), of one head or room
    noises: Sequence[np.ndarray]  # a diffuse (2, samples) loop of each noise


@dataclass(frozen=True)
class BlockGenerator:
    """A source of blocks whose direction cycles through the 37 with the seed's last element."""

    sample_count: ClassVar[int] = _BLOCK_SAMPLES
    environments: Sequence[Environment]
    speech: Sequence[np.ndarray]
    snrs_db: Sequence[float]

    def generate_scene(self, seed: Sequence[int]) -> Scene:
        rng = np.random.default_rng(seed)
        index = seed[-1] % len(AZIMUTHS_DEG)
        environment = self.environments[int(rng.integers(len(self.environments)))]
        response = environment.responses[index]
        lead_samples = response.shape[1] - 1  # whose reverberation reaches the block
        dry, power = self._draw_speech(lead_samples, rng)
        renderer = SceneRenderer(len(response), _BLOCK_SAMPLES)
        renderer.add_talker(dry, response, -lead_samples, AZIMUTHS_DEG[index], speech_power=power)

        noise = environment.noises[int(rng.integers(len(environment.noises)))]
        snr_db = rng.choice(self.snrs_db)
        renderer.add_noise(noise[:, rng.integers(noise.shape[1] - _BLOCK_SAMPLES) :][:, :_BLOCK_SAMPLES], snr_db)
        recorded = renderer.mixture * (_RMS_LEVEL / renderer.mixture.std())
        return renderer.build_scene(recorded, kind="block", noise_type="diffuse", snr_db=snr_db)

    @cached_property
    def _speech_powers(self) -> list[np.ndarray]:
        return [compute_speech_power(utterance) for utterance in self.speech]

    def _draw_speech(self, lead_samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw a block that is over half speech. Return it after its `lead_samples`, and the power of its hops."""
        while True:
            index = int(rng.integers(len(self.speech)))
            hop = rng.integers(max(len(self._speech_powers[index]) - _BLOCK_HOPS, 1))
            power = self._speech_powers[index][hop : hop + _BLOCK_HOPS]
            if len(power) == _BLOCK_HOPS and 2 * np.count_nonzero(power) > _BLOCK_HOPS:
                dry = self.speech[index][max(hop * HOP_SIZE - lead_samples, 0) : hop * HOP_SIZE + _BLOCK_SAMPLES]
                return np.pad(dry, (lead_samples + _BLOCK_SAMPLES - len(dry), 0)), power


@dataclass
class MixedBlockGenerator:
    """A source that alternates between the paper's blocks and blocks cropped from reverberant scenes."""

    sample_count: ClassVar[int] = _BLOCK_SAMPLES
    block_generator: BlockGenerator
    scene_generator: SceneGenerator
    _cache: tuple[tuple[int, ...], Scene] | None = None

    def generate_scene(self, seed: Sequence[int]) -> Scene:
        if seed[-1] % 2:
            return self.block_generator.generate_scene(seed)
        scene_seed = (*seed[:-1], seed[-1] // (2 * _BLOCKS_PER_SCENE))
        if not self._cache or self._cache[0] != scene_seed:
            self._cache = scene_seed, self.scene_generator.generate_scene(scene_seed)
        _, scene = self._cache
        rng = np.random.default_rng(seed)
        turn = scene.turns[rng.integers(len(scene.turns))]
        speech_hop_counts = np.convolve(turn.power > 0, np.ones(_BLOCK_HOPS), "valid")
        hop = rng.choice(np.flatnonzero(speech_hop_counts >= min(_BLOCK_HOPS / 2, speech_hop_counts.max())))
        cropped_turn = SpeakerTurn(turn.lateral_deg[hop:][:_BLOCK_HOPS], turn.power[hop:][:_BLOCK_HOPS])
        return Scene(
            scene.audio[hop * HOP_SIZE :][:_BLOCK_SAMPLES], [cropped_turn], "block", scene.noise_type, scene.snr_db
        )


@dataclass
class BlockCorpus:
    """The block generators of each split and table, which read their files on first use."""

    data_directory: Path

    @cached_property
    def kemars(self) -> list[ArrayResponse]:
        return [self._load_array_response(f"kemar/tu_berlin_{distance}") for distance in ("0.5m", "3m")]

    @cached_property
    def rooms(self) -> list[Shoebox]:
        return [Shoebox(self._cipic_kemar, (10, 6, 3), rt60_s, distance_m=1.5) for rt60_s in _RT60S_S]

    def make_training_generator(self, split: str) -> BlockGenerator:
        environments = [self._add_noises(kemar.responses[_GRID_INDICES, 0], _TRAINING_NOISES) for kemar in self.kemars]
        return BlockGenerator(environments, self._load_speech(split), _TRAINING_SNRS_DB)

    @cached_property
    def noise_conditions(self) -> Mapping[str, BlockGenerator]:
        """The columns of table 2."""
        (path,) = find_files(self.data_directory, ["heads/kemar/akg_k271_compensation.wav"], AUDIO_SUFFIXES)
        headphone_filter = soxr.resample(*soundfile.read(path), SAMPLE_RATE)
        headphone_filter = headphone_filter[
            max(np.abs(headphone_filter).argmax() - HOP_SIZE, 0) :
        ]  # drops the bulk delay
        responses = signal.fftconvolve(self.kemars[1].responses[_GRID_INDICES, 0], headphone_filter[None, None], axes=2)
        environments = {name: self._add_noises(responses, [name]) for name in _TEST_NOISES}
        speech = self._load_speech("test")
        return {
            f"{snr_db} dB {name}": BlockGenerator([environment], speech, [snr_db])
            for snr_db in _TEST_SNRS_DB
            for name, environment in environments.items()
        }

    @cached_property
    def room_conditions(self) -> Mapping[str, BlockGenerator]:
        """The columns of table 3."""
        anechoic = self._add_noises(self._cipic_kemar.responses[_GRID_INDICES, 0], ["white"])
        brirs = [
            np.array([room.compute_response(direction) for direction in DIRECTION_GRID[_GRID_INDICES, 0]])
            for room in self.rooms
        ]
        speech = self._load_speech("test")
        return {
            f"{rt60_s} s {name}": BlockGenerator([replace(anechoic, responses=responses)], speech, [snr_db])
            for rt60_s, responses in zip(_RT60S_S, brirs, strict=True)
            for name, snr_db in (("quiet", np.inf), ("15 dB white", 15))
        }

    @cached_property
    def _cipic_kemar(self) -> ArrayResponse:
        return self._load_array_response("cipic/subject_021")

    def _load_array_response(self, name: str) -> ArrayResponse:
        return read_sofa(self.data_directory / f"heads/{name}.sofa").to_array_response()

    def _load_speech(self, split: str) -> list[np.ndarray]:
        return read_source_signals(find_files(self.data_directory, [f"speech/{split}"], AUDIO_SUFFIXES))

    def _add_noises(self, responses: np.ndarray, noise_names: Sequence[str]) -> Environment:
        order = np.random.default_rng(0).permutation(len(responses))
        loops = []
        for noise in read_source_signals(self.data_directory / f"noise/noisex92/{name}.flac" for name in noise_names):
            length = len(noise) // 1_024 * 1_024  # a faster FFT size
            loops.append(spatialize_loop(noise[:length], responses, order * (length // len(responses))))
        return Environment(responses, loops)
