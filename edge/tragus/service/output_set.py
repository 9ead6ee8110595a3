"""The outputs that a `Config` enables. None can block or terminate the daemon, and each reconnects by itself."""

from collections.abc import Callable, Mapping

from msgspec import UNSET, UnsetType

from tragus.estimate import Estimate, State
from tragus.outputs.links import Link, UdpLink
from tragus.service.config import Config, Osc, split_address

Route = tuple[Link, Callable[[Estimate], bytes | None]]  # an encoder returns None to send nothing


class OutputSet:
    """A link and an encoder for each enabled output.

    Attributes:
        is_enabled: Whether there is at least one output.
    """

    def __init__(self, config: Config) -> None:
        self._json_links = [UdpLink(*split_address(address)) for address in config.udp]
        self._routes = _open_routes(config)
        self.is_enabled = bool(self._json_links or self._routes)

    def send_estimate(
        self, estimate: Estimate, time: float | UnsetType = UNSET, faults: Mapping[State, int] | UnsetType = UNSET
    ) -> None:
        """Send `estimate` to every output. `time` and `faults` appear only in the JSON message."""
        if self._json_links:
            json_message = estimate.to_json(time, faults)
            for json_link in self._json_links:
                json_link.send_message(json_message)
        for link, encode in self._routes:
            if message := encode(estimate):
                link.send_message(message)

    def close(self) -> None:
        for json_link in self._json_links:
            json_link.close()
        for link, _ in self._routes:
            link.close()


def _open_routes(config: Config) -> list[Route]:
    """Open the outputs other than JSON. Each is imported only if enabled, which keeps the daemon's start short."""
    routes: list[Route] = []
    if config.serial:
        from tragus.outputs.serial_port import SerialLink, encode_talker_line, encode_target_line

        encode_line = encode_target_line if config.serial.target else encode_talker_line
        routes.append((SerialLink(config.serial.port, config.serial.baud), encode_line))
    if config.osc:
        from tragus.outputs.osc import ElevationEncoder

        routes.append(_open_steering_route(config.osc))
        routes.append((UdpLink(*split_address(config.osc.address)), ElevationEncoder(config.osc.elevation_path)))
    if config.openmha:
        routes.append(_open_steering_route(config.openmha))
    if config.odas:
        from tragus.outputs.odas import OdasEncoder
        from tragus.outputs.tcp import TcpLink

        routes.append((TcpLink(*split_address(config.odas.address)), OdasEncoder()))
    return routes


def _open_steering_route(settings: Osc) -> Route:
    from tragus.outputs.osc import AzimuthEncoder, FilterIndexEncoder

    link = UdpLink(*split_address(settings.address))
    if settings.directions is None:
        return link, AzimuthEncoder(settings.path)
    return link, FilterIndexEncoder(settings.path, settings.directions, settings.first_deg, settings.last_deg)
