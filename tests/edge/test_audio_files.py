"""Every sample of a file is read as it was written, or the file is rejected with the cause."""

import io
import logging
import struct
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from support.harness import encode_samples
from support.sounds import RATE, render_anechoic_talker
from tragus import InputError
from tragus.audio import pcm_stream
from tragus.audio.channels import ChannelSelection
from tragus.audio.pcm import ALSA_ENCODINGS, PcmFormat
from tragus.audio.recording import Recording
from tragus.audio.samples import convert_audio, sanitize_live_samples, to_q31
from tragus.tools.record import save_recording

AUDIO = np.random.default_rng(0).integers(-9_000, 9_000, (20_000, 2), np.int16)
UNKNOWN_SIZE = 2**32 - 1


def encode_audio(audio=AUDIO, subtype="PCM_16", container="WAV", rate=RATE, **options):
    content = io.BytesIO()
    with soundfile.SoundFile(content, "w", rate, audio[:1].size or 2, subtype, format=container, **options) as sound:
        for start in range(0, len(audio), 8_192):  # the Vorbis encoder overflows its stack on long blocks
            sound.write(audio[start : start + 8_192])
    return content.getvalue()


def make_chunk(chunk_id, body):
    return chunk_id + struct.pack("<I", len(body)) + body


def make_wav(samples, bit_depth=16, frame_size=4, leading_chunk=b""):
    fields = struct.pack("<HHIIHH", 1, 2, RATE, RATE * frame_size, frame_size, bit_depth)
    return make_chunk(b"RIFF", b"WAVE" + leading_chunk + make_chunk(b"fmt ", fields) + make_chunk(b"data", samples))


def replace_sizes(wav, riff_size, data_size):
    return b"RIFF" + struct.pack("<I", riff_size) + wav[8:40] + struct.pack("<I", data_size) + wav[44:]


def concatenate_blocks(events):
    return np.concatenate([to_q31(event) for event in events if isinstance(event, np.ndarray)])


def read_content(content, **options):
    return concatenate_blocks(Recording(Path("pipe"), content=bytes(content), **options).read_blocks())


METADATA = make_chunk(b"LIST", b"INFO".ljust(400, b"x"))
WAVE64 = encode_audio(container="W64")
PCM_FILES = {
    "WAV": encode_audio(),
    "WAV with metadata": encode_audio() + METADATA,
    "WAV with bext": make_wav(AUDIO.tobytes(), leading_chunk=make_chunk(b"bext", bytes(602))),
    "WAV with JUNK": make_wav(AUDIO.tobytes(), leading_chunk=make_chunk(b"JUNK", bytes(9_000))),
    "WAV of unknown size": replace_sizes(encode_audio(), UNKNOWN_SIZE, UNKNOWN_SIZE),
    "RIFX": encode_audio(endian="BIG"),
    "RF64": encode_audio(container="RF64"),
    "BW64": b"BW64" + encode_audio(container="RF64")[4:] + make_chunk(b"axml", b"<adm/>" * 50),
    "Wave64": WAVE64,
    "Wave64 from ffmpeg": WAVE64[:16] + 8 * b"\xff" + WAVE64[24:96] + struct.pack("<Q", 2**63 - 1) + WAVE64[104:],
    "Wave64 from SoX": WAVE64[:96] + struct.pack("<Q", 24) + WAVE64,
    "AIFF": encode_audio(container="AIFF"),
    "AU": encode_audio(container="AU"),
    "AU from pw-record": b"dns." + struct.pack("<5I", 24, UNKNOWN_SIZE, 3, RATE, 2) + AUDIO.tobytes(),
    "S24_LE from arecord 1.2.9": make_wav((AUDIO.astype("<i4") << 8).tobytes(), 24, 8),
    "S24_LE with arbitrary padding": make_wav(encode_samples(AUDIO, "S24_LE"), 24, 8),
    "left-justified 24 in 32 bits": make_wav(to_q31(AUDIO).tobytes(), 24, 8),
    "S24_LE from arecord 1.2.14": make_wav((AUDIO.astype("<i4") << 8 & 0xFFFFFF).tobytes(), 32, 8),
}


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="clip.wav", **options):
        (tmp_path / name).write_bytes(content)
        return concatenate_blocks(Recording(tmp_path / name, **options).read_blocks())

    return read_file


@pytest.mark.parametrize(
    ("subtype", "container"),
    [
        ("PCM_24", "WAVEX"),
        ("PCM_32", "WAV"),
        ("FLOAT", "WAV"),
        ("DOUBLE", "WAVEX"),
        ("PCM_24", "FLAC"),
        ("PCM_24", "AIFF"),
        ("PCM_16", "CAF"),
    ],
)
def test_lossless_encoding_is_read_exactly(read_file, subtype, container):
    audio = AUDIO / 2**15 if subtype in ("FLOAT", "DOUBLE") else AUDIO
    np.testing.assert_array_equal(read_file(encode_audio(audio, subtype, container)), to_q31(AUDIO))


@pytest.mark.parametrize("file_count", [1, 3])
@pytest.mark.parametrize("variant", PCM_FILES)
def test_single_and_concatenated_pcm_files_are_read_exactly(read_file, variant, file_count):
    np.testing.assert_array_equal(read_file(file_count * PCM_FILES[variant]), to_q31(np.tile(AUDIO, (file_count, 1))))


def test_extensible_float_wave64_is_read_as_float(read_file):
    fields = struct.pack("<HHIIHHHHI", 0xFFFE, 2, RATE, 8 * RATE, 8, 32, 22, 32, 3)
    format_chunk = WAVE64[40:56] + struct.pack("<Q", 64) + fields + bytes.fromhex("0300000000001000800000aa00389b71")
    samples = (AUDIO / 2**15).astype("<f4").tobytes()
    content = WAVE64[:40] + format_chunk + WAVE64[80:96] + struct.pack("<Q", 24 + len(samples)) + samples
    np.testing.assert_array_equal(read_file(content), to_q31(AUDIO))


def test_concatenated_wav_files_can_be_short_and_differ_in_header(read_file):
    content = encode_audio(AUDIO[:7]) + encode_audio(AUDIO[:0]) + PCM_FILES["WAV with bext"] + PCM_FILES["BW64"]
    np.testing.assert_array_equal(read_file(content), to_q31(np.concatenate([AUDIO[:7], AUDIO, AUDIO])))


@given(st.lists(st.integers(12, 2 * 12_452), unique=True, max_size=6), st.integers(12_440, 12_470), st.booleans())
def test_concatenation_is_independent_of_chunk_boundaries(boundaries, near_join, has_metadata):
    content = 2 * (encode_audio(AUDIO[:2_000], "PCM_24") + has_metadata * METADATA)
    offsets = {0, *boundaries, near_join - (not has_metadata) * len(METADATA), len(content)}
    prefix, *chunks = filter(None, (content[start:end] for start, end in pairwise(sorted(offsets))))
    events = pcm_stream.decode_pcm_files(prefix, chunks, "pipe", ChannelSelection())
    np.testing.assert_array_equal(concatenate_blocks(events), to_q31(np.tile(AUDIO[:2_000], (2, 1))))


@pytest.mark.parametrize(("subtype", "container"), [("PCM_16", "FLAC"), ("VORBIS", "OGG"), ("MPEG_LAYER_III", "MP3")])
def test_concatenated_compressed_files_are_rejected(read_file, subtype, container):
    with pytest.raises(InputError, match="2 concatenated files"):
        read_file(2 * encode_audio(AUDIO[:4_000], subtype, container))


def test_skipped_data_after_wav_is_logged(read_file, monkeypatch):
    warnings = []
    monkeypatch.setattr(logging.getLogger(pcm_stream.__name__), "warning", lambda message, _: warnings.append(message))
    assert len(read_file(encode_audio() + encode_audio(container="FLAC"))) == len(AUDIO)
    assert len(warnings) == 1


def test_quiet_32_bit_audio_with_offset_is_not_read_as_s24_le(read_file):
    audio = 200 * AUDIO.astype(np.int32) + 2**23
    np.testing.assert_array_equal(read_file(encode_audio(audio, "PCM_32")), audio)


@pytest.mark.parametrize("sample_format", ALSA_ENCODINGS)
def test_alsa_format_is_decoded_exactly(sample_format):
    decode = PcmFormat(RATE, 2, ALSA_ENCODINGS[sample_format]).make_decoder()
    samples = decode(encode_samples(AUDIO, sample_format), len(AUDIO))
    np.testing.assert_array_equal(to_q31(sanitize_live_samples(samples)), to_q31(AUDIO))


@pytest.mark.parametrize(
    ("riff_size", "data_size"), [(0x80000024, 0x80000000), (36, 0), (0, 0), (UNKNOWN_SIZE,) * 2, (4_036, 4_000)]
)
def test_wrong_declared_size_loses_no_samples(read_file, riff_size, data_size):
    truncated = replace_sizes(encode_audio(), riff_size, data_size)[:-1]
    np.testing.assert_array_equal(read_file(truncated), to_q31(AUDIO[:-1]))


def test_wrapped_size_loses_no_samples_and_excludes_metadata(monkeypatch):
    monkeypatch.setattr(pcm_stream, "_SIZE_MODULUS", 2**15)
    recording = Recording(Path("pipe"), content=replace_sizes(encode_audio(), 0, AUDIO.nbytes % 2**15) + METADATA)
    np.testing.assert_array_equal(concatenate_blocks(recording.read_blocks(1_024)), to_q31(AUDIO))


def test_flac_of_unknown_length_is_read(read_file):
    flac = bytearray(encode_audio(container="FLAC"))
    flac[21:42] = bytes([flac[21] & 0xF0]) + bytes(20)  # clears the length and the checksum
    np.testing.assert_array_equal(read_file(flac), to_q31(AUDIO))


def test_mp3_without_length_tag_is_read_to_end(read_file):
    noise = np.random.default_rng(0).normal(0, 0.2, (RATE // 2, 2))
    audio = soxr.resample(
        np.concatenate([noise, render_anechoic_talker(30)]), RATE, 44_100
    )  # the first frames are the largest
    mp3 = encode_audio(audio, "MPEG_LAYER_III", "MP3", 44_100, compression_level=0.0, bitrate_mode="VARIABLE")
    assert len(read_file(mp3[mp3.index(mp3[:2], 100) :])) == pytest.approx(len(audio), abs=3_000)


@pytest.mark.parametrize(
    ("subtype", "container", "options", "is_accepted"),
    [
        ("VORBIS", "OGG", {"compression_level": 0.2}, True),
        ("MPEG_LAYER_III", "MP3", {"compression_level": 0.2, "bitrate_mode": "VARIABLE"}, True),
        ("OPUS", "OGG", {"compression_level": 0.7}, True),
        ("OPUS", "OGG", {"compression_level": 0.97}, False),
        ("MPEG_LAYER_III", "MP3", {"compression_level": 0.9, "bitrate_mode": "CONSTANT"}, False),
    ],
)
@pytest.mark.parametrize("silence_s", [0, 10])
def test_bit_rate_limit_is_independent_of_silence(read_file, subtype, container, options, is_accepted, silence_s):
    audio = np.pad(soxr.resample(render_anechoic_talker(30), RATE, 48_000), [(48_000 * silence_s,) * 2, (0, 0)])
    content = encode_audio(audio, subtype, container, 48_000, **options)
    if is_accepted:
        assert len(read_file(content)) == len(audio)
    else:
        with pytest.raises(InputError, match=r"lossy audio at \d\d kbit/s"):
            read_file(content)


@pytest.mark.parametrize("gain", [32_768, 2.0**-20])
def test_floats_of_any_scale_are_normalized(read_file, gain):
    samples = read_file(encode_audio(AUDIO / 2**15 * gain, "FLOAT")).astype(float)
    assert np.abs(samples).max() > 2**29
    np.testing.assert_allclose(samples / samples.std(), AUDIO / AUDIO.std(), atol=1e-4)


@pytest.mark.parametrize("outlier", [1e6, -3e38])
def test_outlier_sample_does_not_set_gain(read_file, outlier):
    audio = AUDIO / 2**15
    audio[100, 0] = outlier
    np.testing.assert_array_equal(read_file(encode_audio(audio, "FLOAT"))[101:], to_q31(AUDIO[101:]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (encode_audio(AUDIO[:0]), "empty"),
        (encode_audio(AUDIO[:, 0]), "mono"),
        (encode_audio(rate=4_000), "4000 Hz"),
        (encode_audio(np.append(AUDIO / 2**15, [[np.nan, 0]], 0), "FLOAT"), "NaN"),
        (b"file,angle\n" * 50, "not audio"),
        (b"\0\0\0\x1cftypM4A " + bytes(999), "M4A.*ffmpeg -i"),
        (b"\x1a\x45\xdf\xa3" + bytes(999), "WebM.*ffmpeg -i"),
        (AUDIO.tobytes(), "raw PCM.*ffmpeg -f s16le"),
        (encode_audio(container="FLAC")[:30_000], "damaged"),
        (encode_audio() + encode_audio(rate=48_000), "concatenated from files of different formats"),
    ],
    ids=range(11),
)
def test_unreadable_file_is_rejected_with_cause(read_file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_file(content)


@pytest.mark.filterwarnings("error")  # pytest reports an exception in libsndfile's callbacks as a warning
@given(st.sampled_from(["WAV", "RF64", "W64", "AIFF", "AU", "FLAC"]), st.integers(0, 99), st.binary(max_size=8))
@settings(max_examples=400)
def test_damaged_header_is_read_or_rejected(container, offset, damage):
    content = bytearray(encode_audio(AUDIO[:2_000], container=container))
    content[offset : offset + len(damage)] = damage
    with suppress(InputError):
        assert read_content(content).shape[1] == 2


@given(st.permutations(range(9)), st.integers(2, 8), st.sampled_from(["WAV", "CAF"]))
def test_channels_are_selected_in_given_order(permutation, microphone_count, container):
    channels = tuple(permutation[:microphone_count])
    audio = AUDIO[:900].reshape(-1, 9)
    samples = read_content(encode_audio(audio, container=container), channels=channels, microphone_count=len(channels))
    np.testing.assert_array_equal(samples, to_q31(audio[:, channels]))


def test_swap_applies_after_channel_selection():
    content = encode_audio(np.hstack([AUDIO * 0, AUDIO, AUDIO * 0]))
    np.testing.assert_array_equal(read_content(content, channels=(2, 3), swap=True), to_q31(AUDIO[:, ::-1]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"swap": True}, "6 channels.*such as 0,1$"),
        ({"microphone_count": 4}, "such as 0,1,2,3$"),
        ({"microphone_count": 8}, "6 channels, but the geometry has 8"),
        ({"channels": (0, 6)}, "0 to 5"),
        ({"channels": (0, 1, 2)}, "3 entries, but the geometry has 2"),
        ({"channels": (0, 1, 2), "microphone_count": 3, "swap": True}, "applies to a pair"),
    ],
)
def test_invalid_channel_selection_is_rejected(options, cause):
    with pytest.raises(InputError, match=cause):
        read_content(encode_audio(np.tile(AUDIO, 3)), **options)


def test_channel_selection_is_not_reapplied_to_saved_recording(tmp_path):
    pair = save_recording(tmp_path, 30, to_q31(AUDIO), RATE).read_bytes()
    np.testing.assert_array_equal(read_content(pair, channels=(2, 3), swap=True), to_q31(AUDIO))
    audio = to_q31(AUDIO.reshape(-1, 4))
    array = save_recording(tmp_path, 30, audio, RATE).read_bytes()
    np.testing.assert_array_equal(read_content(array, channels=(4, 3, 2, 1), microphone_count=4), audio)


def test_comment_of_version_0_4_marks_selected_channels():
    comment = make_chunk(b"LIST", b"INFO" + make_chunk(b"ICMT", b"tragus: left, right\0"))
    content = make_wav(AUDIO.tobytes(), leading_chunk=comment)
    np.testing.assert_array_equal(read_content(content, swap=True), to_q31(AUDIO))


def test_block_can_be_list_but_not_bytes():
    assert convert_audio([[0.5, -0.25]]).tolist() == [[2**30, -(2**29)]]
    for block, cause in [(bytes(8), "frombuffer"), ([[0.5, 0.5], [0.5]], "differ in length"), (None, "shape")]:
        with pytest.raises(InputError, match=cause):
            convert_audio(block)
