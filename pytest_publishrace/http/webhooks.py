"""What a fake sends back to the application. Each sending is an operation, on its own thread."""

import threading
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import httpx

from pytest_publishrace.clock import monotonic
from pytest_publishrace.engine.calls import REFUSED, Call, Waiting
from pytest_publishrace.engine.service import Outcome

_TWICE = "duplicate_webhook"


class WebhookFailed(AssertionError):
    """The application did not accept a webhook."""


@dataclass(eq=False)
class Webhook:
    """One sending."""

    to: str
    """The path, or the function's name."""
    status: int | None = None
    error: BaseException | None = None


@dataclass(frozen=True)
class Message:
    to: str
    deliver: Callable[[], object]
    retry: bool


class Webhooks:
    def __init__(self) -> None:
        self.sent: list[Webhook] = []
        self._open: list[_Sending] = []

    def add(self, call: Call, message: Message) -> None:
        call.sets_off.append(self.prepare(call, message))

    def prepare(self, call: Call, message: Message, is_copy: bool = False) -> "_Sending":
        sending = _Sending(self, call, message, is_copy)
        self._open.append(sending)
        return sending

    def catch_up(self, timeout: float) -> dict[str, BaseException]:
        """Wait for those under way, then send again those that are owed. Returns what failed."""
        errors: dict[str, BaseException] = {}
        owed: list[_Sending] = []
        deadline = monotonic() + timeout
        while self._open or owed:
            if not self._open:
                earlier = owed.pop(0)
                again = self.prepare(earlier.call, earlier.message)
                again.is_last_try = True
                again.turn.set()
            sending = self._open.pop(0)
            sending.worker.join(max(deadline - monotonic(), 0))
            name = f"webhook {sending.message.to}"
            if sending.worker.is_alive() or monotonic() > deadline:
                self._open.clear()
                return {name: WebhookFailed(f"The {name} had no answer after {timeout:g} s.")}
            if sending.is_owed:
                owed.append(sending)
            elif error := sending.record.error:
                errors.setdefault(name, error)
        return errors


class _Sending(Waiting):
    def __init__(self, webhooks: Webhooks, call: Call, message: Message, is_copy: bool) -> None:
        super().__init__(call)
        self._webhooks, self.message, self._is_copy = webhooks, message, is_copy
        self.record = Webhook(message.to)
        # A path may hold an id that differs from run to run.
        self.signature = zlib.crc32(f"webhook {call.action} {is_copy}".encode())
        self.faults = () if is_copy else (_TWICE,)
        self.is_last_try = self._was_cut_off = self._has_ended = False
        # Started before it is offered, so that the engine sees that more than the caller moves.
        self.worker = threading.Thread(target=self._send, name="publishrace-webhook", daemon=True)
        self.worker.start()

    @property
    def is_owed(self) -> bool:
        """A provider tries again when the process that it called has died."""
        failed = self.record.error and self.message.retry
        return not self.is_last_try and bool(self._was_cut_off or self.fault == REFUSED or failed)

    @property
    def is_under_way(self) -> bool:
        is_cut_off = self._was_cut_off or self.fault == REFUSED
        return self.turn.is_set() and not (self._has_ended or is_cut_off)

    @property
    def text(self) -> str:
        return f"{self.call.calls.name}: webhook {self.message.to}" + ", again" * self._is_copy

    @property
    def outcome(self) -> str:
        record = self.record
        ending = record.status or (record.error and type(record.error).__name__) or ""
        return (
            f"{ending}, and is sent again at the end".lstrip(", ") if self.is_owed else str(ending)
        )

    def perform(self, fault: str = "", memo: Hashable = None) -> Outcome:
        if fault == _TWICE:
            copy = self._webhooks.prepare(self.call, self.message, is_copy=True)
            copy.after = self
            self.call.offer(copy)
        return super().perform(fault, memo)

    def abandon(self) -> None:
        self._was_cut_off = not self._has_ended

    def _send(self) -> None:
        self.turn.wait()
        if self.fault == REFUSED:
            return
        self._webhooks.sent.append(record := self.record)
        try:
            record.status = getattr(self.message.deliver(), "status_code", None)
            if record.status and not self._accepts(record.status):
                advice = "" if self.message.retry else " If the provider tries again, set `retry`."
                raise WebhookFailed(
                    f"The webhook {record.to} was answered {record.status}.{advice}"
                )
        except BaseException as error:  # pytest.fail raises no Exception
            record.error = error
        self._has_ended = True

    def _accepts(self, status: int) -> bool:
        """Either of two copies may be the one that is turned away as a duplicate."""
        is_one_of_two = self._is_copy or self.fault == _TWICE
        return httpx.codes.is_success(status) or (is_one_of_two and status == 409)
