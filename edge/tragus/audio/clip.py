"""Fixed-length capture from a sound card."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from tragus.audio.capture import TRANSIENT_S, format_card_list, open_card
from tragus.audio.card import CardError, OverrunError
from tragus.audio.samples import to_q31
from tragus.audio.settings import STANDARD_INPUT_DEVICE, Capture
from tragus.errors import InputError, require

_READ_TIMEOUT_S = 2.5


def capture_clip(
    settings: Capture, duration_s: float, on_start: Callable[[], object], microphone_count: int = 2
) -> tuple[np.ndarray, int]:
    """Return Q31 (samples, microphones) and the rate in Hz. `on_start` is called once the card is open."""
    require(settings.device != STANDARD_INPUT_DEVICE, "only `run` takes - for a device; name a sound card")
    try:
        with closing(open_card(settings, microphone_count)) as card:
            on_start()
            transient_samples = round(TRANSIENT_S * card.rate)
            missing_samples = transient_samples + round(duration_s * card.rate)
            blocks = []
            while missing_samples > 0:
                block = card.read_block(_READ_TIMEOUT_S)
                if block is None:
                    raise InputError(f"{settings.device} opened but gives no audio; check its overlay and clocks")
                blocks.append(block[:missing_samples].copy())  # a view would retain the unselected channels
                missing_samples -= len(block)
            return to_q31(np.concatenate(blocks)[transient_samples:]), card.rate
    except OverrunError as error:
        raise InputError("audio was lost in an overrun because this machine is too busy; try again") from error
    except CardError as error:
        raise InputError(
            f"cannot capture from {settings.device}: {error}. If another program has it, stop that one, or let both "
            f"share it through dsnoop as docs/install.md shows. The cards here are: {format_card_list()}"
        ) from error
