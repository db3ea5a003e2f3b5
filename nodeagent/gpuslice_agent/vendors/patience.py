"""Gives up on one device's driver call, so that the other devices are still read."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Hung(Exception):
    pass


class Patience:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls: dict[Hashable, Future[Any]] = {}

    @property
    def exhausted(self) -> bool:
        """Whether some call is still inside the driver."""
        return not all(call.done() for call in self._calls.values())

    def call(self, device: Hashable, function: Callable[[], T]) -> T:
        """A call cannot be cancelled, so no other is made for the device until the hung one has returned."""
        if device in self._calls and not self._calls[device].done():
            raise Hung
        result: Future[T] = Future()
        self._calls[device] = result

        def work() -> None:
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=work, name=f"device {device}", daemon=True).start()
        try:
            return result.result(self._seconds)
        except TimeoutError:
            raise Hung from None
