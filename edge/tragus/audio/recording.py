"""An audio file as a stream of blocks."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from tragus._support.files import format_path
from tragus.audio.channels import Channels, ChannelSelection
from tragus.audio.containers import DECODABLE, PCM_SIGNATURE, detect_container, suggest_conversion
from tragus.audio.pcm import decode_frames
from tragus.audio.pcm_header import MemoryFile, parse_header
from tragus.audio.pcm_stream import MAX_HEADER_SIZE, MAX_TRAILER_SIZE, decode_pcm_files
from tragus.audio.samples import check_rate, clip_to_q31
from tragus.audio.scan import measure_active_bit_rate, measure_float_gain
from tragus.errors import InputError, require

_BLOCK_SAMPLES = 3 * 2**14
_PROBE_SAMPLES = 2_048
_LOSSY_ENCODINGS = ("VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III")
_FLOAT_ENCODINGS = ("FLOAT", "DOUBLE", *_LOSSY_ENCODINGS)
_MIN_KBIT_S = 80  # per two channels; below it, codecs discard the inter-channel phase
_MAX_NARROWBAND_RATE_HZ = 24_000
_MIN_NARROWBAND_KBIT_S = {"MPEG_LAYER_III": 40, "VORBIS": 60}
_MP3_LENGTH_TAG = re.compile(rb"\0\0(Xing|Info)\0\0\0")


class Recording:
    """An audio file, validated on opening except for damage further in.

    If `content` is given, it is read instead of the file, and `path` only names it in messages.

    Attributes:
        name: The path, formatted for messages.
        rate: The sample rate in Hz.
    """

    def __init__(
        self,
        path: Path,
        channels: Channels | None = None,
        *,
        swap: bool = False,
        microphone_count: int = 2,
        content: bytes | None = None,
    ) -> None:
        self.name = format_path(path)
        self._path = path
        self._content = content
        self._selection = ChannelSelection(channels, swap, microphone_count)
        if content is None and not path.is_file():
            raise InputError(f"{self.name} is not a file" if path.exists() else f"{self.name} does not exist")
        with self._open_file() as file:
            self._prefix = file.read(MAX_HEADER_SIZE)
            self._size = file.seek(0, os.SEEK_END)
        require(self._size > 0, f"{self.name} is empty")

        self._header = parse_header(self._prefix)
        if self._header:
            self.rate, channel_count, self._encoding, _ = self._header.format
            comment = self._header.comment
        else:
            with self._open_decoder() as (sound, _file):
                self.rate, channel_count, self._encoding = sound.samplerate, sound.channels, sound.subtype
                comment = sound.comment
            self._check_not_concatenated()
        self._columns = self._selection.resolve_columns(self.name, channel_count, comment)
        check_rate(self.rate, self.name)
        require(next(self._decode_blocks(_PROBE_SAMPLES), None) is not None, f"{self.name} is empty: it has no samples")
        self._gain = 1.0
        if self._encoding in _LOSSY_ENCODINGS:
            self._check_bit_rate(channel_count)
        elif self._encoding in _FLOAT_ENCODINGS:
            self._gain = measure_float_gain(self._decode_blocks(), self.name)

    @cached_property
    def sample_count(self) -> int:
        """The length, counted because headers often misstate it."""
        return sum(map(len, self._decode_blocks()))

    def read_blocks(self, block_samples: int = _BLOCK_SAMPLES) -> Iterator[np.ndarray]:
        """Yield int16 or Q31 (samples, microphones) blocks of about `block_samples`."""
        blocks = self._decode_blocks(block_samples)
        if self._encoding not in _FLOAT_ENCODINGS:
            return blocks
        limit = 1 / self._gain
        return (clip_to_q31(block.clip(-limit, limit) * np.float32(self._gain)) for block in blocks)

    def _open_file(self) -> BinaryIO:
        return self._path.open("rb", buffering=0) if self._content is None else MemoryFile(self._content)

    def _decode_blocks(self, block_samples: int = _BLOCK_SAMPLES) -> Iterator[np.ndarray]:
        if self._header is None:
            yield from (block for block, _ in self._decode_compressed(block_samples))
            return
        chunk_size = block_samples * self._header.format.frame_size
        with self._open_file() as file:
            chunks = iter(partial(file.read, chunk_size), b"")
            if self._header.size + self._header.declared_data_size == self._size:  # no need to search for more headers
                file.seek(self._header.size)
                events = decode_frames(chunks, self._header.format, self._columns)
            else:
                events = decode_pcm_files(file.read(self._header.size + chunk_size), chunks, self.name, self._selection)
            yield from (event for event in events if isinstance(event, np.ndarray))

    def _decode_compressed(self, block_samples: int) -> Iterator[tuple[np.ndarray, int]]:
        """Yield each block with the file offset that the decoder has reached."""
        dtype = "float32" if self._encoding in _FLOAT_ENCODINGS else "int32"
        with self._open_decoder() as (sound, file):
            while len(block := sound.read(block_samples, dtype)):
                yield block[:, self._columns], file.tell()
            if self._size - file.tell() > MAX_TRAILER_SIZE:
                raise self._make_format_error("continues after its declared end, as concatenated files do")

    @contextmanager
    def _open_decoder(self) -> Iterator[tuple[soundfile.SoundFile, BinaryIO]]:
        container = detect_container(self._prefix)
        with self._open_file() as file:
            if container == "MP3" and not _MP3_LENGTH_TAG.search(self._prefix):
                source: object = _OversizedFile(file, self._size)
            else:  # a descriptor needs no Python callbacks; libsndfile closes it
                source = os.dup(file.fileno()) if self._content is None else file
            try:
                with _SequentialSoundFile(source) as sound:
                    yield sound, file
            except soundfile.LibsndfileError as error:
                if container in DECODABLE or PCM_SIGNATURE.match(self._prefix):
                    raise self._make_format_error(f"is damaged or unusual ({error.error_string})") from error
                if container:
                    raise self._make_format_error(f"is {container}, which Tragus does not read") from error
                problem = "is not audio, or is raw PCM, whose own format, rate and channel count go in the command"
                raise self._make_format_error(problem, "-f s16le -ar 16000 -ac 2 ") from error

    def _make_format_error(self, problem: str, input_options: str = "") -> InputError:
        source = shlex.quote(f"./{self.name}" if self.name.startswith("-") else self.name)
        arguments = f"{input_options}-i {source} converted.wav"
        advice = suggest_conversion(arguments) if self._content is None else suggest_conversion()
        return InputError(f"{self.name} {problem}; {advice}")

    def _check_not_concatenated(self) -> None:
        """Reject a file whose signature recurs, since libsndfile would decode only the first part."""
        if length_tag := _MP3_LENGTH_TAG.search(self._prefix):
            signature = length_tag[0]
        elif detect_container(self._prefix) in ("FLAC", "Ogg", "CAF"):
            signature = self._prefix[:8]
        else:
            return
        with self._open_file() as file:
            count = sum(chunk.count(signature) for chunk in iter(partial(file.read, MAX_HEADER_SIZE), b""))
        require(count == 1, f"{self.name} consists of {count} concatenated files; give each one separately")

    def _check_bit_rate(self, channel_count: int) -> None:
        kbit_s = measure_active_bit_rate(self._decode_compressed(_PROBE_SAMPLES), self.rate) * 2 / channel_count
        is_narrowband = self.rate <= _MAX_NARROWBAND_RATE_HZ
        min_kbit_s = _MIN_NARROWBAND_KBIT_S.get(self._encoding, _MIN_KBIT_S) if is_narrowband else _MIN_KBIT_S
        require(
            round(kbit_s) >= min_kbit_s,
            f"{self.name} is lossy audio at {kbit_s:.0f} kbit/s. Under {min_kbit_s}, codecs discard the inter-channel "
            "phase, and converting does not restore it; record as WAV or FLAC",
        )


class _SequentialSoundFile(soundfile.SoundFile):
    """A reader without soundfile's seek after each read, which fails on a FLAC file of unknown length."""

    def seekable(self) -> bool:
        return False


class _OversizedFile:
    """An MP3 file that overstates its size: without a length tag, libsndfile stops at an estimate based on that."""

    _SIZE_FACTOR = 100  # exceeds the ratio of any two frame sizes
    _ID3V1_SIZE = 128  # the decoder reads this tag at the very end

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._size = self._SIZE_FACTOR * size
        self.tell = file.tell

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(self._size + offset) if whence == os.SEEK_END else self._file.seek(offset, whence)

    def read(self, size: int) -> bytes:
        return bytes(size) if self.tell() >= self._size - self._ID3V1_SIZE else self._file.read(size)
