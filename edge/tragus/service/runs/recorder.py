"""Recording of the daemon's audio and commands, on a thread so that the daemon does not wait for the disk."""

import logging
import os
import queue
import re
import shutil
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from tragus._support.files import format_path, lock_directory, sync_path
from tragus.audio.pcm_header import encode_wav
from tragus.audio.source import SourceEvent, StreamStart
from tragus.errors import InputError, require
from tragus.estimate import State
from tragus.service.config import Config
from tragus.service.control_events import ControlEvent
from tragus.service.runs import layout

log = logging.getLogger(__name__)

_RUN_NAME = re.compile(r"run(\d{4,9})")
_BATCH_S = 1.0  # the audio that a power cut can lose
_MAX_QUEUED_BATCHES = 30
_ENQUEUE_TIMEOUT_S = 2.0  # only a pipe faster than real time or a failed disk fills the queue
_USABLE_DISK_FRACTION = 0.9  # of the free space
_FILE_OVERHEAD_BYTES = 4_096  # a header, and the remainder of a disk block
_UNKNOWN_WAV_SIZE = 2**32 - 1  # makes readers continue to the end of the file

Batch = list[tuple[list[ControlEvent], SourceEvent, float]]  # the float is the Unix time at which the event was read


def check_recordable(directory: Path) -> None:
    """Check that `directory` is writable or can be created, without creating it."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    require(
        ancestor.is_dir() and os.access(ancestor, os.W_OK),
        f"cannot record in {format_path(directory)}: {format_path(ancestor)} is not a writable directory",
    )


class Recorder:
    """A writer of one new run in a directory of runs. It stops at the size limit, and never deletes anything."""

    def __init__(self, directory: Path, config: Config) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._name = format_path(directory)
        self._lock = ExitStack()
        try:
            self._lock.enter_context(lock_directory(directory, blocking=False))
        except BlockingIOError as error:
            raise InputError(f"another daemon is recording in {self._name}; give each its own directory") from error
        self._batch: Batch = []
        self._batch_end_t = _BATCH_S
        self._queue: queue.Queue[Batch | None] = queue.Queue(_MAX_QUEUED_BATCHES)
        self._is_stopped = False
        self._thread = threading.Thread(target=self._write_batches, args=(directory, config), daemon=True)
        self._thread.start()

    def record_event(self, changes: list[ControlEvent], event: SourceEvent, read_time: float, t: float) -> None:
        """Record an `event` that ends at `t`, and the `changes` that were applied before it."""
        if self._is_stopped:
            return
        self._batch.append((changes, event, read_time))
        if t >= self._batch_end_t:
            self._batch_end_t = t + _BATCH_S
            self._enqueue_batch(self._batch)
            self._batch = []

    def close(self) -> None:
        """Wait until all events are on the disk."""
        self._enqueue_batch(self._batch)
        self._enqueue_batch(None)
        if not self._is_stopped:
            self._thread.join()
        self._lock.close()

    def _enqueue_batch(self, batch: Batch | None) -> None:
        try:
            if not self._is_stopped:
                self._queue.put(batch, timeout=_ENQUEUE_TIMEOUT_S)
        except queue.Full:
            self._stop_recording("the disk is too slow")

    def _write_batches(self, directory: Path, config: Config) -> None:
        try:
            with ExitStack() as open_files:
                writer = _RunWriter(directory, config, open_files)
                while (batch := self._queue.get()) is not None:
                    writer.write_batch(batch)
        except (OSError, InputError) as error:
            self._stop_recording(error)

    def _stop_recording(self, cause: object) -> None:
        if not self._is_stopped:
            log.warning("no longer recording in %s, but still listening: %s", self._name, cause)
        self._is_stopped = True


class _RunWriter:
    """The files of one run. Audio is synced before the journal that counts it, so a truncated run still plays."""

    def __init__(self, directory: Path, config: Config, open_files: ExitStack) -> None:
        runs = {int(match[1]): path for path in directory.iterdir() if (match := _RUN_NAME.fullmatch(path.name))}
        quota_bytes = config.record_mb * 1e6 - _measure_disk_usage(runs.values())
        free_bytes = _USABLE_DISK_FRACTION * shutil.disk_usage(directory).free
        self._available_bytes = min(quota_bytes, free_bytes)
        self._limit_message = "the disk is nearly full"
        if quota_bytes < free_bytes:
            self._limit_message = f"it holds the {config.record_mb:g} MB that record_mb allows; remove old runs"

        referenced_files = layout.get_referenced_files(config)
        self._reserve_space(sum(path.stat().st_size for path in referenced_files.values()) + 6 * _FILE_OVERHEAD_BYTES)
        self._run = directory / f"run{max(runs, default=0) + 1:04d}"
        self._run.mkdir(mode=0o700)
        copies = {key: key + path.suffix for key, path in referenced_files.items()}
        for key, path in referenced_files.items():
            sync_path(shutil.copyfile(path, self._run / copies[key]))
        self._journal = open_files.enter_context((self._run / layout.JOURNAL_NAME).open("xb"))
        layout.save_settings(self._run, config, copies)
        sync_path(self._run)
        sync_path(directory)
        log.info("recording the audio in %s", format_path(self._run))

        self._encoder = msgspec.json.Encoder()
        self._stream_number = 0
        self._rate = 0
        self._wav: BinaryIO | None = None
        self._header_size = 0
        open_files.callback(self._close_wav)

    def write_batch(self, batch: Batch) -> None:
        entries: list[layout.JournalEntry] = []
        for changes, event, read_time in batch:
            entries += changes
            entries.append(self._write_event(event, read_time))
        lines = self._encoder.encode_lines(entries)
        self._reserve_space(len(lines))
        if self._wav is not None:
            _sync_file(self._wav)
        self._journal.write(lines)
        _sync_file(self._journal)

    def _write_event(self, event: SourceEvent, read_time: float) -> layout.JournalEntry:
        """Write any audio of `event`, and return its journal entry."""
        if isinstance(event, State):
            return layout.GapEntry(event, read_time)
        if isinstance(event, StreamStart):
            self._close_wav()
            self._stream_number += 1
            self._rate = event.rate
            return event
        self._reserve_space(event.nbytes)
        self._wav = self._wav or self._open_wav(event)
        self._wav.write(event.tobytes())
        return layout.AudioEntry(len(event), read_time)

    def _open_wav(self, block: np.ndarray) -> BinaryIO:
        self._reserve_space(_FILE_OVERHEAD_BYTES)
        wav = layout.get_audio_path(self._run, self._stream_number).open("xb")
        self._header_size = wav.write(encode_wav(block[:0], self._rate, f"PCM_{8 * block.itemsize}"))
        self._write_wav_sizes(wav, 2 * _UNKNOWN_WAV_SIZE)
        sync_path(self._run)
        return wav

    def _close_wav(self) -> None:
        if self._wav is not None:
            with self._wav as wav:
                self._wav = None
                self._write_wav_sizes(wav, wav.tell())

    def _write_wav_sizes(self, wav: BinaryIO, file_size: int) -> None:
        """Update the sizes of the RIFF and data chunks, each of which counts the bytes after its own field."""
        _sync_file(wav)
        for field_end in (8, self._header_size):
            size = min(file_size - field_end, _UNKNOWN_WAV_SIZE)
            os.pwrite(wav.fileno(), size.to_bytes(4, "little"), field_end - 4)

    def _reserve_space(self, size_bytes: int) -> None:
        self._available_bytes -= size_bytes
        require(self._available_bytes >= 0, self._limit_message)


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _measure_disk_usage(runs: Iterable[Path]) -> int:
    return sum(path.lstat().st_size + _FILE_OVERHEAD_BYTES for run in runs for path in (run, *run.glob("*")))
