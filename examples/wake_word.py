"""Lock the beam on whoever said the wake word, and write their next words to standard output.

    tragus run --config tragus.toml --control CONTROL_SOCKET --audio-out FIFO
    WAKE_WORD_ENGINE | python wake_word.py FIFO [CONTROL_SOCKET] | RECOGNIZER

Each line of standard input is one wake word: its start and its end, as Unix times. The output is raw S16_LE, mono, at
16 kHz, with `REQUEST_S` seconds for each wake word.
"""

import queue
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tragus import Client, NoDaemonError

REQUEST_S = 5
BYTES_PER_SECOND = 2 * 16_000
BLOCK_BYTES = 2 * 1_024
LOCK_MARGIN_S = 1  # the lock outlasts the request, and expires by itself if this program dies


def read_wake_words(lines: queue.SimpleQueue[str | None]) -> None:
    """Queue each line of standard input, and then None. Replace this with your wake-word engine."""
    for line in sys.stdin:
        lines.put(line)
    lines.put(None)


def forward_request(client: Client, audio: BinaryIO, line: str) -> None:
    start_time, end_time = map(float, line.split())
    talker = client.find_talker(start_time, end_time)
    if talker is None:
        print("nobody spoke during the wake word", file=sys.stderr)
        return
    client.lock(talker.bearing_deg, REQUEST_S + LOCK_MARGIN_S)
    print(f"talker {talker.id} at {talker.bearing_deg:+.0f} degrees", file=sys.stderr)
    request = audio.read(REQUEST_S * BYTES_PER_SECOND)
    with suppress(NoDaemonError):  # a daemon that has stopped has no lock
        client.unlock()
    sys.stdout.buffer.write(request)
    sys.stdout.buffer.flush()


def main(fifo_path: str, control_path: str | None = None) -> None:
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=read_wake_words, args=(lines,), daemon=True).start()
    with Client(control_path) as client:
        while Path(fifo_path).is_fifo():  # the audio ends when the daemon stops, and `open` waits for the next one
            with Path(fifo_path).open("rb") as audio:
                while audio.read(BLOCK_BYTES):  # discarded, so that a request starts with current audio
                    if lines.empty():
                        continue
                    if (line := lines.get()) is None:
                        return
                    try:
                        forward_request(client, audio, line)
                    except ValueError as error:  # which includes `InputError` and `NoDaemonError`
                        print(f"skipped the wake word {line.strip()!r}: {error}", file=sys.stderr)
    sys.exit(f"{fifo_path} is not a FIFO; create it with mkfifo")


if __name__ == "__main__":
    main(*sys.argv[1:])
