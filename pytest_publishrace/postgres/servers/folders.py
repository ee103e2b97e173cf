"""A run's private folder: locked while the run lives, and removed with all that runs from it."""

import fcntl
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.servers.janitor import if_killed, sign_of_life
from pytest_publishrace.processes import end

PREFIX = "publishrace-pg-"
CONTAINER_MARK = "container"
"""A file that says: a container has this folder's name. It holds the engine's address."""
STOPPED_MARK = "stopped"
"""A file that says: the server has ended in good order, so no process need be looked for."""

_MEMORY = Path("/dev/shm")
_ROOM = 2 << 30
_LONGEST_PARENT = 60  # macOS allows a socket path of 103 bytes
_PROGRAMS = {"postgres", "postmaster", "initdb", "tar", "redis-server", "valkey-server"}


@contextmanager
def private_folder(datadir: str) -> Iterator[Path]:
    parent = _given_parent(datadir) if datadir else _best_parent()
    while True:
        folder = parent / f"{PREFIX}{os.urandom(6).hex()}"
        with if_killed(remove, str(folder)), ExitStack() as stack:
            folder.mkdir(mode=0o700)
            with suppress(FileNotFoundError):
                stack.enter_context(_locked(folder, fcntl.LOCK_EX))
            if not folder.exists():
                continue  # a neighbour swept it in the instant before it was locked
            stack.callback(remove, str(folder))
            yield folder
            return


def sweep(datadir: str) -> None:
    """Remove what runs left behind that died together with their janitor."""
    for parent in {_given_parent(datadir)} if datadir else {_MEMORY, *_disk_parents()}:
        for folder in parent.glob(PREFIX + "[0-9a-f]" * 12):
            # Locked, gone already, or another user's: not ours to remove.
            with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                remove(str(folder))


def remove(path: str) -> None:
    folder = Path(path)
    if (folder / CONTAINER_MARK).exists():
        from pytest_publishrace.postgres.servers.container import remove_container

        if not remove_container(folder):
            return  # the folder stays, so that a later run tries again
    elif not (folder / STOPPED_MARK).exists():
        # SIGQUIT first, so that the server frees its shared memory.
        end(lambda: _processes(folder.name), (signal.SIGQUIT, signal.SIGKILL))
    shutil.rmtree(folder, ignore_errors=True)


def _processes(name: str) -> Iterator[psutil.Process]:
    """Backends carry the name as cluster_name, so they are found even if their parent is dead."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() in _PROGRAMS and name in " ".join(process.cmdline()):
                yield from [process, *process.children(recursive=True)]


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    with sign_of_life(descriptor):
        fcntl.flock(descriptor, how)
        yield


def _given_parent(datadir: str) -> Path:
    parent = Path(datadir).expanduser().absolute()
    if not parent.is_dir() or not _fits_a_socket(parent):
        raise PublishraceError(
            f"--publishrace-datadir: {parent} must be an existing folder whose path has no comma "
            f"and at most {_LONGEST_PARENT} bytes, since the server's socket goes there."
        )
    return parent


def _fits_a_socket(parent: Path) -> bool:
    return len(bytes(parent)) <= _LONGEST_PARENT and "," not in str(parent)


def _best_parent() -> Path:
    if os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free >= _ROOM:
        return _MEMORY
    return _disk_parents()[0]


def _disk_parents() -> list[Path]:
    temporary = Path(tempfile.gettempdir())
    # Root's server runs as another user, who may be shut out of root's own temporary folder.
    return (
        [temporary, Path("/tmp")] if _fits_a_socket(temporary) and os.geteuid() else [Path("/tmp")]
    )
