"""A bounded buffer of messages, which one thread fills and any number of iterators read."""

import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future

from tragus.client.message import Message

_MAX_MESSAGE_COUNT = 1_000  # 64 s


class MessageStream:
    """The newest messages. Each has an index, counted from the first that was ever appended.

    Attributes:
        end_index: The index of the next message.
    """

    def __init__(self) -> None:
        self.end_index = 0
        self._messages: deque[Message] = deque(maxlen=_MAX_MESSAGE_COUNT)
        self._lock = threading.Lock()
        self._appended = _create_future()  # threads and event loops can both wait for a future

    def append_message(self, message: Message) -> None:
        with self._lock:
            self._messages.append(message)
            self.end_index += 1
            appended, self._appended = self._appended, _create_future()
        appended.set_result(True)

    def close(self) -> None:
        """End every iteration after the buffered messages."""
        self._appended.set_result(False)

    def get_latest(self) -> Message | None:
        return self._messages[-1] if self._messages else None

    def list_messages(self) -> list[Message]:
        with self._lock:
            return list(self._messages)

    def iterate_from(self, index: int) -> Iterator[Message]:
        while True:
            item, index = self._read_message(index)
            if isinstance(item, Message):
                yield item
            elif not item.result():
                return

    async def iterate_async_from(self, index: int) -> AsyncIterator[Message]:
        import asyncio  # a slow import, which a program that gets here has already made

        while True:
            item, index = self._read_message(index)
            if isinstance(item, Message):
                yield item
            elif not await asyncio.wrap_future(item):
                return

    def _read_message(self, index: int) -> tuple[Message | Future[bool], int]:
        """Return the oldest message from `index` on, or a future of whether one arrives; and the next index to read."""
        with self._lock:
            unread_count = min(self.end_index - index, len(self._messages))
            if not unread_count:
                return self._appended, index
            return self._messages[-unread_count], self.end_index - unread_count + 1


def _create_future() -> Future[bool]:
    future: Future[bool] = Future()
    future.set_running_or_notify_cancel()  # so that a canceled task cannot cancel it for the other readers
    return future
