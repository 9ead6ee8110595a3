"""A check, run in the guest of dsnoop_check.sh, that Tragus and another user's recorder share the loopback card."""

import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from tragus.audio.card import Card
from tragus.audio.settings import Capture
from tragus.service.boards import load_board

RATE = 48_000
BLOCK_COUNT = 30
RAMP_STEP = 2**12  # the played ramp reveals any lost or repeated sample
BOARD = load_board("respeaker-2mic-v1")
DEVICE = BOARD.device.replace("seeed2micvoicec", "Loopback,DEV=1")


def start_recorder(device: str) -> subprocess.Popen:
    """Start the manual's command for a speech recogniser, as another user in the group `audio`."""
    command = ["arecord", "-q", "-D", f'plug:"{device}"', "-r", "16000", "-c", "1", "-f", "S16_LE", "-d", "1", "-traw"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, user="nobody", group="audio", extra_groups=[])


def check_shared_capture(card: Card, recorder: subprocess.Popen, order: str) -> None:
    start_cpu_s = time.process_time()
    start_time = time.monotonic()
    blocks = [card.read_block(0.128) for _ in range(BLOCK_COUNT)]
    cpu_fraction = (time.process_time() - start_cpu_s) / (time.monotonic() - start_time)
    assert {block.shape for block in blocks} == {(3_072, 2)}
    assert set(np.diff(np.concatenate(blocks[2:])[:, 0])) == {RAMP_STEP}
    recorded = np.frombuffer(recorder.communicate()[0], "<i2")
    assert len(recorded) == 16_000
    assert recorded.any()
    print(f"{order}: no sample lost, a buffer of {card.buffer_s * 1e3:.0f} ms, {cpu_fraction:.1%} CPU")


def main() -> None:
    ramp = np.repeat(np.arange(10 * RATE, dtype="<i4") * RAMP_STEP, 2)
    Path("/dev/ramp").write_bytes(ramp.tobytes())  # the only writable directory
    subprocess.Popen(["aplay", "-q", "-D", "hw:Loopback,0", "-f", "S32_LE", "-c", "2", "-r", str(RATE), "/dev/ramp"])
    time.sleep(1)

    with closing(Card(Capture(DEVICE, BOARD.rate, BOARD.format))) as card:
        check_shared_capture(card, start_recorder(DEVICE), "Tragus first")
    recorder = start_recorder(DEVICE)
    time.sleep(0.5)
    with closing(Card(Capture(DEVICE, BOARD.rate, BOARD.format))) as card:
        check_shared_capture(card, recorder, "the recorder first")
    print("shared")


if __name__ == "__main__":
    main()
