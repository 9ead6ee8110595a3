"""Datagrams with kernel timestamps, since a datagram can be read long after it arrives."""

import socket
import struct
import sys

_SO_TIMESTAMP = 29 if sys.platform == "linux" else 0x400  # missing from the socket module; 0x400 is BSD's value
_TIMEVAL = struct.Struct("ll")
_ANCILLARY_SIZE = socket.CMSG_SPACE(_TIMEVAL.size)


def enable_timestamps(receiver: socket.socket) -> None:
    receiver.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)


def receive_with_timestamp(receiver: socket.socket, max_size: int) -> tuple[bytes, float]:
    """Return the next datagram and the Unix time of its arrival."""
    data, ancillary_data, _, _ = receiver.recvmsg(max_size, _ANCILLARY_SIZE)
    _, _, timeval = ancillary_data[0]
    seconds, microseconds = _TIMEVAL.unpack(timeval)
    return data, seconds + microseconds / 1e6
