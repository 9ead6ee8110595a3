"""The UDP socket on which the daemon's messages are received."""

import ipaddress
import socket
from contextlib import ExitStack

from tragus._support.datagrams import enable_timestamps
from tragus.outputs.address import split_address
from tragus.outputs.links import resolve_udp_address


def bind_udp_socket(address: str, timeout_s: float) -> socket.socket:
    """Bind to a unicast or multicast HOST:PORT. Any number of sockets can share a multicast one."""
    return bind_host_and_port(*split_address(address), timeout_s)


def bind_host_and_port(host: str, port: int, timeout_s: float) -> socket.socket:
    """Bind with kernel timestamps enabled. Port 0 selects a free port."""
    family, socket_address = resolve_udp_address(host, port)
    ip_address = ipaddress.ip_address(socket_address[0])
    with ExitStack() as cleanup:
        udp_socket = cleanup.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        if ip_address.is_multicast:
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            membership = ip_address.packed + bytes(4)  # on the default interface
            if ip_address.version == 4:
                udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
            else:
                udp_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, membership)
        enable_timestamps(udp_socket)
        udp_socket.settimeout(timeout_s)
        udp_socket.bind(socket_address)
        cleanup.pop_all()
    return udp_socket
