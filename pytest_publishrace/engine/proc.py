"""What Linux tells about a thread: whether it can run, and what it sleeps on."""

import os
import platform
import struct
import time
from enum import Enum, auto
from typing import NamedTuple

AVAILABLE = os.path.exists("/proc/self/task")
_CLOCKS = (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC)
_SYSCALLS = {
    "x86_64": {0: "read", 45: "read", 7: "poll", 271: "ppoll", 23: "select", 270: "select"}
    | {232: "epoll", 281: "epoll", 202: "futex", 230: "sleep"},
    "aarch64": {63: "read", 207: "read", 73: "ppoll", 72: "select", 22: "epoll"}
    | {98: "futex", 115: "sleep"},
}.get(platform.machine(), {})


class Wait(Enum):
    SLEEP = auto()
    """Only time ends it."""
    LOCK = auto()
    """Another thread can end it: a mutex, a queue, an event."""
    LOOP = auto()
    """An event loop, of which only the nearest timer shows."""
    SOCKET = auto()


class Sleep(NamedTuple):
    kind: Wait
    alarm: float | None = None
    """Seconds until it wakes by itself, at most."""
    descriptors: tuple[int, ...] = ()


def threads_of(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def children_of(pid: int, threads: list[int]) -> set[int]:
    lists = (_read(f"/proc/{pid}/task/{thread}/children", 4096) for thread in threads)
    return {int(child) for children in lists for child in children.split()}


def is_runnable(pid: int, thread: int) -> bool:
    stat = _read(f"/proc/{pid}/task/{thread}/stat")
    state = stat.rfind(b")") + 2
    return stat[state : state + 1] in (b"R", b"D")


def thread_time(thread: int) -> int:
    """Nanoseconds of CPU that a thread of this process has used."""
    return _clock(~thread << 3 | 6)


def process_time(pid: int) -> int:
    return _clock(~pid << 3 | 2)


def sleep_of(pid: int, thread: int) -> Sleep | None:
    """None if the system will not say."""
    fields = _read(f"/proc/{pid}/task/{thread}/syscall").split()
    if len(fields) < 7 or not _SYSCALLS:
        return None
    call, args = _SYSCALLS.get(int(fields[0])), [int(field, 16) for field in fields[1:7]]

    def memory(address: int, size: int) -> bytes:
        return _read(f"/proc/{pid}/mem", size, address).ljust(size, b"\0")

    def time_at(address: int) -> float | None:
        seconds, nanoseconds = struct.unpack("qq", memory(address, 16)) if address else (-1, 0)
        given = seconds + nanoseconds / 1e9
        # It may be a time of either clock, or a length of time.
        readings = (*(given - time.clock_gettime(clock) for clock in _CLOCKS), given)
        return next((max(left, 0.0) for left in readings if left > -0.5), None)

    def milliseconds(value: int) -> float | None:
        return None if value & 2**31 else (value & 2**31 - 1) / 1000

    def on_sockets(descriptors: tuple[int, ...], alarm: float | None) -> Sleep:
        return Sleep(Wait.SOCKET if descriptors else Wait.SLEEP, alarm, descriptors)

    if call == "read":
        return on_sockets((args[0],), None)
    if call in ("poll", "ppoll"):
        polled = struct.iter_unpack("ihh", memory(args[0], 8 * min(args[1], 16)))
        alarm = milliseconds(args[2]) if call == "poll" else time_at(args[2])
        return on_sockets(tuple(entry[0] for entry in polled), alarm)
    if call == "select":
        wanted = int.from_bytes(memory(args[1], 128), "little") if args[1] else 0
        descriptors = tuple(fd for fd in range(min(args[0], 1024)) if wanted >> fd & 1)
        return on_sockets(descriptors, time_at(args[4]))
    if call == "epoll":
        return Sleep(Wait.LOOP, milliseconds(args[3]))
    if call == "futex":
        return Sleep(Wait.LOCK, time_at(args[3]))
    return Sleep(Wait.SLEEP, time_at(args[2])) if call == "sleep" else Sleep(Wait.SOCKET)


def _clock(clock: int) -> int:
    try:
        return time.clock_gettime_ns(clock)
    except OSError:
        return 0


def _read(path: str, size: int = 200, offset: int = 0) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.pread(descriptor, size, offset)
    except (OSError, OverflowError):
        return b""
    finally:
        os.close(descriptor)
