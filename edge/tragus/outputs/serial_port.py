"""The serial output: one line per estimate, in the style of NMEA 0183.

A line has at most 27 bytes, which is under half the capacity of 9600 baud. A measured elevation is appended.
"""

import time
from functools import reduce
from operator import xor

import serial

from tragus.estimate import Estimate, State
from tragus.outputs.links import StreamLink

_STATUS_WITHOUT_SPEECH = {State.LISTENING: "Q", State.MUTED: "M"}
_FAULT_STATUS = "F"
_LINE_DURATION_S = 0.03  # at 9600 baud


class SerialLink(StreamLink):
    """A serial port whose stale output is discarded. That may truncate one line, which then fails its checksum."""

    def __init__(self, port_path: str, baud: int) -> None:
        self._baud = baud
        self._last_write_s = 0.0
        super().__init__(port_path)

    def _open_connection(self) -> serial.Serial:
        self._unsent_tail = b""
        return serial.Serial(self._name, self._baud, write_timeout=0)

    def _write_message(self, connection: serial.Serial, message: bytes) -> None:
        now_s = time.monotonic()
        if now_s > self._next_check_s:
            queued_count = connection.out_waiting
            is_stalled = queued_count > self._bytes_since_check
            # A pseudo-terminal reports an empty queue even when it is full.
            is_idle = queued_count == 0 and now_s > self._last_write_s + _LINE_DURATION_S
            if is_stalled or is_idle:
                connection.reset_output_buffer()
                self._unsent_tail = b""
            self._schedule_check(now_s)
        self._last_write_s = now_s
        self._write_without_interleaving(connection.fileno(), message)


def encode_talker_line(estimate: Estimate) -> bytes:
    """Encode $TRG,count,status,azimuth,confidence*checksum. The last two fields are empty without speech."""
    if not estimate.sources:
        return _encode_line("TRG", estimate, ",," if estimate.spatial else ",")
    source = estimate.sources[0]
    return _encode_line("TRG", estimate, _format_fields(source.azimuth_deg, source.confidence, source.elevation_deg))


def encode_target_line(estimate: Estimate) -> bytes:
    """Encode $TRT,count,status,target,confidence*checksum. No field is ever empty."""
    elevation_deg = (estimate.target_elevation_deg or 0.0) if estimate.spatial else None
    return _encode_line("TRT", estimate, _format_fields(estimate.target_deg, estimate.confidence, elevation_deg))


def _format_fields(azimuth_deg: float, confidence: float, elevation_deg: float | None) -> str:
    fields = f"{azimuth_deg:.1f},{round(100 * confidence)}"
    return fields if elevation_deg is None else f"{fields},{elevation_deg:.1f}"


def _encode_line(sentence_type: str, estimate: Estimate, fields: str) -> bytes:
    status = "S" if estimate.sources else _STATUS_WITHOUT_SPEECH.get(estimate.state, _FAULT_STATUS)
    body = f"{sentence_type},{estimate.seq % 256},{status},{fields}".encode()
    return b"$%s*%02X\r\n" % (body, reduce(xor, body))
