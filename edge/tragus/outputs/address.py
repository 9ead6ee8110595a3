"""Network addresses as the config and the options give them."""

from urllib.parse import urlsplit

from tragus.errors import InputError

DEFAULT_UDP = "127.0.0.1:5577"


def split_address(address: str) -> tuple[str, int]:
    """Split HOST:PORT into a host and a port."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and parts.hostname.encode("idna"):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:5577 or [::1]:5577")
