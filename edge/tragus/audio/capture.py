"""Continuous capture that recovers from overruns, stalls, and a card that is unplugged or appears late."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext

import numpy as np

from tragus._support.quiet import suppress_stderr
from tragus.audio.card import Card, CardError, OverrunError, list_capture_devices
from tragus.audio.mixer import apply_settings
from tragus.audio.settings import Capture
from tragus.audio.source import SourceEvent, StreamStart
from tragus.estimate import State

log = logging.getLogger(__name__)

TRANSIENT_S = 0.256  # a codec's power-up transient lasts up to 0.2 s
_REOPEN_TIMEOUT_S = 2.0
_RETRY_INTERVAL_S = 0.5
_MAX_CONSECUTIVE_OVERRUNS = 3  # PipeWire's plugin reports only overruns once its server has exited


def open_card(settings: Capture, microphone_count: int = 2, *, quiet: bool = False) -> Card:
    """Open the card and set its mixer. `quiet` suppresses ALSA's own error output, for retries."""
    assert settings.device is not None
    mixer_device = settings.mixer_device or settings.device
    apply_settings(mixer_device, settings.mixer, quiet=True)  # a Jetson's card does not open until it is routed
    with suppress_stderr() if quiet else nullcontext():
        card = Card(settings, microphone_count)
    apply_settings(mixer_device, settings.mixer)  # some codecs lose their settings at power-up
    return card


def format_card_list() -> str:
    return ", ".join(list_capture_devices()) or "none"


def capture_events(settings: Capture, block_s: float, microphone_count: int = 2) -> Iterator[SourceEvent]:
    """Yield audio or a state for every `block_s`, without end, so that the daemon's messages never pause."""
    last_error = None
    while True:
        try:
            with closing(open_card(settings, microphone_count, quiet=last_error is not None)) as card:
                log.info("capturing from %s at %d Hz, %s", settings.device, card.rate, card.format)
                last_error = None
                yield StreamStart(card.rate)
                yield from _skip_transient(_read_events(card, block_s), card.rate, block_s)
        except CardError as error:
            if str(error) != last_error:
                log.warning("waiting for %s: %s; the cards here are %s", settings.device, error, format_card_list())
            last_error = str(error)
            for _ in range(round(_RETRY_INTERVAL_S / block_s)):
                yield State.NO_DEVICE
                time.sleep(block_s - time.monotonic() % block_s)


def _read_events(card: Card, block_s: float) -> Iterator[np.ndarray | State]:
    """Yield blocks and states until the card has stalled for _REOPEN_TIMEOUT_S."""
    last_read_time = time.monotonic()
    read_interval_s = max(block_s, card.buffer_s / 2)  # an initial estimate: a shared card can have long periods
    timeout_s = read_interval_s + block_s
    overrun_count = 0
    while True:
        try:
            block = card.read_block(timeout_s)
        except OverrunError as error:
            overrun_count += 1
            if overrun_count > _MAX_CONSECUTIVE_OVERRUNS:
                raise CardError(f"{overrun_count} consecutive overruns") from error
            yield State.OVERRUN
        else:
            if block is None:
                yield State.STALLED
                if time.monotonic() > last_read_time + _REOPEN_TIMEOUT_S:
                    return
                timeout_s = block_s
                continue
            overrun_count = 0
            read_interval_s = max(block_s, len(block) / card.rate)
            yield block
        last_read_time = time.monotonic()
        timeout_s = read_interval_s + block_s


def _skip_transient(events: Iterator[np.ndarray | State], rate: int, block_s: float) -> Iterator[SourceEvent]:
    """Replace the first TRANSIENT_S of audio with one `starting` state per `block_s`."""
    block_samples = round(block_s * rate)
    transient_samples = round(TRANSIENT_S * rate)
    skipped_total = 0
    for event in events:
        if isinstance(event, State):
            yield event
            continue
        skipped_samples = min(transient_samples - skipped_total, len(event))
        block_count = (skipped_total + skipped_samples) // block_samples - skipped_total // block_samples
        yield from [State.STARTING] * block_count
        skipped_total += skipped_samples
        if skipped_total == transient_samples:
            yield event[skipped_samples:]
            break
    yield from events
