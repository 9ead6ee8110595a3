"""An open ALSA capture device."""

import errno
import os
import select
import time
from functools import cache
from pathlib import Path
from typing import get_args

import alsaaudio
import numpy as np

from tragus.audio.channels import ChannelSelection
from tragus.audio.pcm import ALSA_ENCODINGS, PcmFormat
from tragus.audio.samples import sanitize_live_samples
from tragus.audio.settings import Capture, SampleFormat
from tragus.errors import InputError, require

_PERIOD_S = 0.064  # one block: a wake-up with cold caches costs more than the processing
_BUFFER_S = 0.256  # bounds the latency: beyond it ALSA drops audio and reports an overrun
_MIN_PERIOD_COUNT = 2
_MIN_SLEEP_S = 0.002
_FORMATS = get_args(SampleFormat)
_NATIVE_RATES_HZ = (16_000, 48_000)  # these need no resampler
_SHARED_PLUGIN = "dsnoop"
_MIN_UNPOSITIONED_CHANNEL_COUNT = 9  # PipeWire's plugin assigns loudspeaker positions to up to 8 channels

CardError = alsaaudio.ALSAAudioError


class OverrunError(Exception):
    """ALSA dropped audio because it was not read in time."""


class Card:
    """A capture stream that returns blocks of about 64 ms, whatever period the device grants.

    Attributes:
        rate: The granted sample rate in Hz.
        format: ALSA's name of the granted sample format.
        buffer_s: The time without a read after which the stream overruns.
    """

    def __init__(self, settings: Capture, microphone_count: int = 2) -> None:
        assert settings.device is not None
        channels = settings.channels or tuple(range(microphone_count))
        _disable_remixing()
        self._pcm = _negotiate_pcm(settings.device, max(channels) + 1, settings.rate, settings.format)
        try:
            if _is_routed_through(self._pcm, "pipewire"):
                self.close()
                channel_count = max(max(channels) + 1, _MIN_UNPOSITIONED_CHANNEL_COUNT)
                self._pcm = _negotiate_pcm(settings.device, channel_count, settings.rate, settings.format)
                selection = ChannelSelection(channels, settings.swap, microphone_count)
            else:
                require(
                    max(channels) < 2 or not _is_routed_through(self._pcm, "pulse"),
                    f"{settings.device} is ALSA's pulse plugin, which reorders the channels beyond 0 and 1; "
                    "use --device pipewire, or the card itself",
                )
                selection = ChannelSelection(settings.channels, settings.swap, microphone_count)
            granted = self._pcm.info()
            self._columns = selection.resolve_columns(settings.device, granted["channels"])
        except InputError:
            self.close()
            raise

        self.rate: int = granted["rate"]
        self.format: str = granted["format_name"]
        self.buffer_s: float = granted["buffer_size"] / self.rate
        self._decode = PcmFormat(self.rate, granted["channels"], ALSA_ENCODINGS[self.format]).make_decoder()
        self._period_frames = granted["period_size"]
        self._block_frames = self._period_frames * max(round(_PERIOD_S * self.rate) // self._period_frames, 1)
        self._periods: list[bytes] = []
        self._buffered_frames = 0
        self._is_running = False
        self._poll = select.poll()
        for descriptor, events in self._pcm.polldescriptors():
            self._poll.register(descriptor, events)

    def read_block(self, timeout_s: float) -> np.ndarray | None:
        """Return the next int16 or Q31 (samples, microphones) block, or None after `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        # Polling would wake up for each short period. It is tried only once, as PipeWire's descriptor is always ready.
        should_poll = self._block_frames == self._period_frames
        while missing_frames := self._fill_block():
            remaining_s = deadline - time.monotonic()
            if remaining_s <= 0:
                return None
            if not should_poll:
                missing_s = max(missing_frames / self.rate, _MIN_SLEEP_S)
                time.sleep(min(missing_s, self.buffer_s / 2, remaining_s))
            elif events := self._poll.poll(remaining_s * 1e3):
                self._pcm.polldescriptors_revents(events)  # plugins clear their wake-up here
            should_poll = False
        block = self._decode(b"".join(self._periods), self._buffered_frames)
        self._clear_buffer()
        return sanitize_live_samples(block[:, self._columns])

    def close(self) -> None:
        self._pcm.close()

    def _fill_block(self) -> int:
        """Buffer whole periods up to one block, and return the number of frames that are yet to be captured.

        After a partial read, the next period would be incomplete at its interrupt, and so be read one period late.
        """
        while self._buffered_frames < self._block_frames:
            available_frames = self._pcm.avail() if self._is_running else self._period_frames
            missing_frames = self._block_frames - self._buffered_frames
            if 0 <= available_frames < self._period_frames:  # a negative count is an error, which the read reports
                return max(missing_frames - available_frames, 1)
            if not self._read_period():
                return missing_frames
        return 0

    def _read_period(self) -> int:
        """Buffer one period, and return its frame count. A read also starts a new or overrun stream."""
        frame_count, data = self._pcm.read()
        self._is_running = frame_count >= 0
        if frame_count == -errno.EPIPE:
            self._clear_buffer()
            raise OverrunError
        if frame_count < 0:
            raise CardError(errno.errorcode.get(-frame_count, frame_count))
        if frame_count:
            self._periods.append(data)
            self._buffered_frames += frame_count
        return frame_count

    def _clear_buffer(self) -> None:
        self._periods.clear()
        self._buffered_frames = 0


def list_capture_devices() -> list[str]:
    """Return the capture cards under their dsnoop names, which let other programs open them too."""
    exclusive_names = [name for name in alsaaudio.pcms(alsaaudio.PCM_CAPTURE) if name.startswith("hw:")]
    return [_SHARED_PLUGIN + name.removeprefix("hw") for name in exclusive_names]


@cache
def _disable_remixing() -> None:
    """Make PipeWire link this process to the source's ports without a downmix. Unpositioned ports link in order."""
    user_properties = os.environ.get("PIPEWIRE_PROPS", "").strip().removeprefix("{").removesuffix("}")
    os.environ["PIPEWIRE_PROPS"] = f"{{ {user_properties} stream.dont-remix=true }}"
    os.environ["PULSE_PROP"] = f"{os.environ.get('PULSE_PROP', '')} stream.dont-remix=true"


def _is_routed_through(pcm: alsaaudio.PCM, plugin: str) -> bool:
    """Look for the plugin's library, since any device name, such as `default`, can lead to a sound server."""
    library = f"libasound_module_pcm_{plugin}.so".encode()
    return pcm.info()["card_no"] < 0 and library in Path("/proc/self/maps").read_bytes()


def _negotiate_pcm(device: str, channel_count: int, rate: int | None, sample_format: str | None) -> alsaaudio.PCM:
    """Open `device` with the best format and rate. ALSA grants the nearest match, so each grant is checked."""
    is_shared = device.startswith(_SHARED_PLUGIN)  # then the first client has chosen the format
    for format_name in [sample_format] if sample_format and not is_shared else _FORMATS:
        granted_rate = None
        for requested_rate in [rate] if rate else _NATIVE_RATES_HZ:
            pcm = _open_pcm(device, channel_count, requested_rate, format_name)
            granted = pcm.info()
            if granted["format_name"] == format_name:
                granted_rate = granted["rate"]
            if granted_rate == requested_rate:
                return _extend_buffer(pcm, device)
            pcm.close()
        if granted_rate:
            return _extend_buffer(_open_pcm(device, channel_count, granted_rate, format_name), device)
    raise InputError(f"{device} offers none of the sample formats {sample_format or ', '.join(_FORMATS)}")


def _extend_buffer(pcm: alsaaudio.PCM, device: str) -> alsaaudio.PCM:
    """Reopen with more periods if the granted ones are short, as on a Jetson or a shared card."""
    granted = pcm.info()
    if granted["periods"] >= _compute_period_count(granted["rate"], granted["period_size"]):
        return pcm
    pcm.close()
    return _open_pcm(device, granted["channels"], granted["rate"], granted["format_name"], granted["period_size"])


def _open_pcm(device: str, channel_count: int, rate: int, sample_format: str, period_frames: int = 0) -> alsaaudio.PCM:
    period_frames = period_frames or round(rate * _PERIOD_S)
    return alsaaudio.PCM(
        alsaaudio.PCM_CAPTURE,
        alsaaudio.PCM_NONBLOCK,
        device=device,
        channels=channel_count,
        rate=rate,
        format=getattr(alsaaudio, f"PCM_FORMAT_{sample_format}"),
        periodsize=period_frames,
        periods=_compute_period_count(rate, period_frames),
    )


def _compute_period_count(rate: int, period_frames: int) -> int:
    return max(round(_BUFFER_S * rate / period_frames), _MIN_PERIOD_COUNT)
