"""Detection of container formats by signature, so that none is read as raw PCM."""

import re

PROBE_SIZE = 4_096  # bytes that detection needs

# Headers that uncompressed samples may follow. Each alternative matches exactly PCM_SIGNATURE_SIZE bytes.
PCM_SIGNATURE = re.compile(
    rb"(?:RIFF|RIFX|RF64|BW64)....WAVE|FORM....AIF[FC]|riff\x2e\x91\xcf\x11\xa5\xd6\x28\xdb|\.snd\0\0.{6}|dns\...\0\0.{4}",
    re.DOTALL,
)
PCM_SIGNATURE_SIZE = 12
DECODABLE = ("FLAC", "Ogg", "CAF", "MP3", "MP2")  # by libsndfile, given the whole file

_SIGNATURES = {
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS",
    "CAF": rb"caff",
    "MP3": rb"ID3[\x02-\x04]",
    "M4A or MP4": rb"....ftyp",
    "WebM or Matroska": rb"\x1a\x45\xdf\xa3",
    "MPEG-TS": rb"G@.{186}(G.{187}){4}",
    "a media container": rb"\x30\x26\xb2\x75\x8e\x66|#!AMR|wvpk|\.SoX|FLV\x01|nut/multimedia|RIFF....AVI ",
}
# Headerless streams, whose frames all start with one sync word. A raw sample can equal it, but not once per frame.
_SYNC_WORDS = {
    "MP3": rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "MP2": rb"\xff[\xf4\xf5\xfc\xfd]",
    "AAC or AC-3": rb"\xff[\xf1\xf9]|\x0b\x77",
}
_FRAME_COUNTS = range(4, 100)  # within PROBE_SIZE


def detect_container(prefix: bytes) -> str | None:
    """Return the name of the non-PCM container that starts with `prefix`, if it is a known one."""
    has_sync_word = prefix.count(prefix[:2], 0, PROBE_SIZE) in _FRAME_COUNTS
    patterns = [*_SIGNATURES.items(), *(_SYNC_WORDS.items() if has_sync_word else ())]
    return next((name for name, pattern in patterns if re.match(pattern, prefix, re.DOTALL)), None)


def compile_signature_search(prefix: bytes) -> re.Pattern[bytes]:
    """Return a pattern whose group 1 starts at each file of the same family as the one that starts with `prefix`.

    The pattern begins with a literal, such as WAVE, which makes it far faster to search for than PCM_SIGNATURE.
    """
    literal_end = 4 if prefix.startswith((b".snd", b"dns.")) else 12
    literal = re.escape(prefix[literal_end - 4 : literal_end])
    return re.compile(b"%b(?<=(?=(%b)).{%d})" % (literal, PCM_SIGNATURE.pattern, literal_end), re.DOTALL)


def suggest_conversion(ffmpeg_arguments: str = "-i - -f wav -") -> str:
    """Return the advice that ends a format error. The default arguments convert within a pipeline."""
    return f"convert it with `ffmpeg {ffmpeg_arguments}`, unless it is lossy at a low bit rate, which falsifies angles"
