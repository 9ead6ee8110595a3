"""Capture settings, and the sample formats and rates that Tragus supports."""

import math
from dataclasses import dataclass, field
from typing import Literal

from tragus.audio.channels import MAX_CHANNEL_COUNT, Channels, check_channels
from tragus.errors import require

SampleFormat = Literal["S32_LE", "S24_LE", "S24_3LE", "S16_LE", "FLOAT_LE"]  # ALSA's names, in order of preference

MIN_RATE_HZ = 8_000
MAX_RATE_HZ = 192_000
STANDARD_INPUT_DEVICE = "-"
STANDARD_OUTPUT_SINK = "-"
ALSA_SINK_PREFIX = "alsa:"


@dataclass(frozen=True)
class Capture:
    """The `[capture]` table: the audio source, and how the microphones are wired to it."""

    device: str | None = None
    rate: int | None = None
    format: SampleFormat | None = None
    channel_count: int | None = None
    channels: Channels | None = None
    swap: bool = False
    delay_us: float = 0.0  # electronic delay of the right channel against the left
    mixer: dict[str, str] = field(default_factory=dict)
    mixer_device: str | None = None  # needed if `device` has no mixer, as behind a sound server

    def __post_init__(self) -> None:
        require(self.device != "", "device is empty; `tragus doctor` lists the cards")
        is_rate_valid = self.rate is None or MIN_RATE_HZ <= self.rate <= MAX_RATE_HZ
        require(is_rate_valid, f"rate must be from {MIN_RATE_HZ} to {MAX_RATE_HZ}")
        channel_count = MAX_CHANNEL_COUNT if self.channel_count is None else self.channel_count
        require(2 <= channel_count <= MAX_CHANNEL_COUNT, f"channel_count must be from 2 to {MAX_CHANNEL_COUNT}")
        if self.channels is not None:
            check_channels(self.channels, channel_count)
        names = [self.device or "", self.mixer_device or "", *self.mixer, *self.mixer.values()]
        require("\0" not in "".join(names), "the name of a device or a mixer control cannot hold a NUL")
        require(math.isfinite(self.delay_us), "delay_us must be a number")
