"""The headers of uncompressed audio files, which libsndfile parses and writes."""

import io
import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import soundfile

from tragus.audio.channels import PRESELECTED_COMMENT
from tragus.audio.containers import PCM_SIGNATURE, PCM_SIGNATURE_SIZE, compile_signature_search
from tragus.audio.pcm import SAMPLE_SIZES, PcmFormat

_FLOAT_GUID = bytes.fromhex("0300000000001000800000aa00389b71")
_UNKNOWN_SIZE = 2**63


class Header(NamedTuple):
    """The contents of a WAV, RF64, BW64, Wave64, AIFF or AU header. Sizes are in bytes."""

    format: PcmFormat
    size: int
    declared_data_size: int  # may be a placeholder, stale, or wrapped at 4 GiB
    comment: str


class MemoryFile(io.BytesIO):
    """A buffer that ignores invalid seeks, since libsndfile's callbacks cannot propagate an exception."""

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        with suppress(ValueError, OverflowError):
            super().seek(offset + (0, self.tell(), len(self.getvalue()))[whence])  # a relative seek would clamp to 0
        return self.tell()


def parse_header(prefix: bytes) -> Header | None:
    """Return None unless `prefix` starts with a complete header of uncompressed audio."""
    if not PCM_SIGNATURE.match(prefix):
        return None
    if next_file := compile_signature_search(prefix).search(prefix, PCM_SIGNATURE_SIZE):
        prefix = prefix[: next_file.start(1)]
    if prefix.startswith(b"BW64"):  # RF64 under another name
        prefix = b"RF64" + prefix[4:]
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file := MemoryFile(prefix)) as sound:
        size = file.tell()  # libsndfile has stopped at the first sample
        if sound.subtype in SAMPLE_SIZES and size <= len(prefix):
            is_big_endian = sound.endian == "BIG" or (sound.endian == "FILE" and sound.format in ("AIFF", "AU"))
            data_size = _get_declared_data_size(prefix[:size])
            encoding = _detect_encoding(sound, prefix[:size], prefix[size:][: data_size or None])
            pcm_format = PcmFormat(sound.samplerate, sound.channels, encoding, "BIG" if is_big_endian else "LITTLE")
            return Header(pcm_format, size, data_size, sound.comment)
    return None


def encode_wav(audio: np.ndarray, rate: int, subtype: str) -> bytes:
    """Encode (samples, microphones) in memory, because libsndfile reports any failed write as "System error"."""
    content = io.BytesIO()
    with soundfile.SoundFile(content, "w", rate, audio.shape[1], subtype, format="WAV") as sound:
        sound.comment = PRESELECTED_COMMENT
        sound.write(audio)
    return content.getvalue()


def _detect_encoding(sound: soundfile.SoundFile, header: bytes, data: bytes) -> str:
    """Return libsndfile's subtype, corrected for `arecord -f S24_LE`, which WAV cannot express, and for Wave64."""
    if header[32:36] == struct.pack("<HH", 4 * sound.channels, 24):  # block alignment and bit depth
        is_left_justified = not any(data[::4]) and len(set(data[3::4])) > 2
        return "PCM_32" if is_left_justified else "PCM_24_IN_32"
    if sound.subtype == "PCM_32" and _FLOAT_GUID in header:
        return "FLOAT"
    if (sound.format, sound.subtype) == ("WAV", "PCM_32"):
        # A recent arecord declares 32 bits. If the driver pads with zeros, a zero crossing is a step of almost 2**24.
        samples = np.frombuffer(data, "<i4", len(data) // 4)
        steps = samples[sound.channels :] - samples[: -sound.channels]
        if not np.any(samples >> 24) and np.any(steps > 0.9 * 2**24):
            return "PCM_24_IN_32"
    return sound.subtype


def _get_declared_data_size(header: bytes) -> int:
    """Read the size field itself, since libsndfile limits it to the bytes that it was given."""
    match header[:4]:
        case b"RIFF" | b"RIFX":
            return int.from_bytes(header[-4:], "big" if header.startswith(b"RIFX") else "little")
        case b"RF64":
            return int.from_bytes(header[28:36], "little")
        case b"riff":  # the size includes the chunk header
            return max(int.from_bytes(header[-8:], "little") - 24, 0)
        case b"FORM":  # the size includes two more fields
            return max(int.from_bytes(header[-12:-8], "big") - 8, 0)
    return _UNKNOWN_SIZE
