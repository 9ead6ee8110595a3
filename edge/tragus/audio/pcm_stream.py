"""Incremental decoding of uncompressed audio from a file or a pipe.

libsndfile parses the headers but does not read the samples: it stops at the declared size, which is wrong whenever the
recorder wrote to a pipe, was killed or passed 4 GiB. An empty chunk stands for a read timeout in every function here.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter

from tragus.audio.channels import ChannelSelection
from tragus.audio.containers import PCM_SIGNATURE_SIZE, PROBE_SIZE, compile_signature_search, suggest_conversion
from tragus.audio.pcm import decode_frames
from tragus.audio.pcm_header import Header, parse_header
from tragus.audio.source import SourceEvent, StreamStart
from tragus.errors import InputError, require
from tragus.estimate import State

log = logging.getLogger(__name__)

MAX_HEADER_SIZE = 2**20
MAX_TRAILER_SIZE = 2**15  # bytes after the audio that are plausible as metadata

_SIZE_MODULUS = 2**32
# Metadata starts with a chunk header (a four-character id, and a size under 16 MiB in either byte order), or is ID3.
_TRAILER = re.compile(rb"[\w ]{4}(\0|...\0)|^\0?(ID3|TAG)|^\0{,7}\w{4}\xf3\xac\xd3", re.DOTALL)
_CHUNK_HEADER_SIZE = 8


def decode_pcm_files(
    prefix: bytes, chunks: Iterable[bytes], name: str, selection: ChannelSelection
) -> Iterator[SourceEvent]:
    """Decode one file, or several concatenated ones, as a single stream. Float samples remain floats."""
    pcm_format = None
    for _, indexed_chunks in groupby(_assign_file_indices(prefix, chunks), itemgetter(0)):
        file_chunks = map(itemgetter(1), indexed_chunks)
        data = b""
        for chunk in file_chunks:
            data += chunk
            if not chunk:
                yield State.STALLED
            elif len(data) > MAX_HEADER_SIZE or (len(data) >= PROBE_SIZE and parse_header(data[:-1])):
                break
        header = parse_header(data) or parse_header(data[:-PCM_SIGNATURE_SIZE])  # it can end in a split signature
        if header is None:
            raise InputError(f"{name} has a damaged header or compressed samples; {suggest_conversion()}")
        if pcm_format is None:
            pcm_format = header.format
            columns = selection.resolve_columns(name, pcm_format.channel_count, header.comment)
            yield StreamStart(pcm_format.rate)
        require(
            header.format == pcm_format, f"{name} is concatenated from files of different formats; give them singly"
        )
        if data := data[header.size :]:
            yield from decode_frames(_remove_trailer(chain([data], file_chunks), header, name), pcm_format, columns)


def _assign_file_indices(prefix: bytes, chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Split the chunks wherever a file starts, and pair each piece with the index of its file."""
    find_signatures = compile_signature_search(prefix).finditer
    file_index = 0
    overlap = b""  # a signature can span two chunks
    for chunk in chain([prefix], chunks):
        data = overlap + chunk
        for signature in find_signatures(data):
            if piece := data[len(data) - len(chunk) : signature.start(1)]:
                yield file_index, piece
            file_index += 1
            chunk = data[signature.start(1) :]
        yield file_index, chunk
        overlap = data[1 - PCM_SIGNATURE_SIZE :]


def _remove_trailer(chunks: Iterator[bytes], header: Header, name: str) -> Iterator[bytes]:
    """Pass the audio through. It ends at the declared size only if metadata follows there."""
    lookahead_size = header.format.frame_size + _CHUNK_HEADER_SIZE  # a wrapped size can point into a frame
    remaining_size = header.declared_data_size
    excess = b""
    for chunk in chunks:
        if len(chunk) <= remaining_size:
            remaining_size -= len(chunk)
            yield chunk
            continue
        if remaining_size:
            yield chunk[:remaining_size]
        excess += chunk[remaining_size:]
        remaining_size = 0
        if len(excess) < lookahead_size:
            continue
        if _TRAILER.search(excess[:lookahead_size]):
            break
        yield excess
        remaining_size = -len(excess) % _SIZE_MODULUS
        excess = b""

    trailer_size = 0
    for chunk in chain([excess] if excess else [], chunks):
        if trailer_size <= MAX_TRAILER_SIZE < trailer_size + len(chunk):
            log.warning("%s continues for over 32 KiB after its audio; that part is skipped as metadata", name)
        trailer_size += len(chunk)
        if not chunk:
            yield chunk
