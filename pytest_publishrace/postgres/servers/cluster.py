"""A fresh data folder. initdb runs once for each installation, and its result is cached."""

import os
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.postgres.passwords import cheap_verifier
from pytest_publishrace.postgres.servers.binaries import Binaries
from pytest_publishrace.postgres.servers.programs import Programs

USER = "postgres"
FIRST_PASSWORD = "replaced-at-start"
"""Good only on the socket in the private folder, until the first connection replaces it."""

_FORMAT = 2


def make_cluster(programs: Programs) -> None:
    stem = _cache_stem(programs.binaries)
    for archive in _cache_folder().glob(f"{stem}-*.tar"):
        with suppress(OSError, PublishraceError):
            if _unpack(programs, archive):
                return
        shutil.rmtree(programs.data, ignore_errors=True)
        with suppress(OSError):
            archive.unlink()
    _initialise(programs)
    with suppress(OSError):  # without a cache the next start is slower, and that is all
        _pack(programs.data, stem)


def _initialise(programs: Programs) -> None:
    bindir, data = programs.binaries.folder, programs.data
    initdb = programs.start(
        *(bindir / "initdb", "-D", data, "-U", USER, "--no-sync", "--wal-segsize=1"),
        *("--encoding=UTF8", "--locale=C", f"--lc-ctype={_unicode_locale()}", "--auth=reject"),
    )
    programs.finish(initdb, "initdb")
    (data / "pg_hba.conf").write_text("local all all password\n")
    with tempfile.TemporaryFile(dir=programs.folder) as script:
        script.write(f"ALTER ROLE {USER} PASSWORD '{cheap_verifier(FIRST_PASSWORD)}'\n".encode())
        script.write(b"VACUUM (FULL, FREEZE)\n")  # fewer files, so each copy is cheaper
        script.seek(0)
        single = programs.start(
            *(bindir / "postgres", "--single", "-F", "-D", data, "-c", "exit_on_error=on"),
            "template1",
            stdin=script,
        )
        programs.finish(single, "Preparing the cluster")
    (programs.folder / "log").write_bytes(b"")


def _unicode_locale() -> str:
    """One in which lower() and ILIKE know more than ASCII, as they do in production."""
    with suppress(OSError, subprocess.TimeoutExpired):
        names = subprocess.run(["locale", "-a"], capture_output=True, timeout=20).stdout.split()
        for name in ("C.UTF-8", "C.utf8", "en_US.UTF-8", "en_US.utf8"):
            if name.encode() in names:
                return name
    return "C"


def _unpack(programs: Programs, archive: Path) -> bool:
    """Whether the archive was whole. Its name ends in its checksum."""
    with archive.open("rb") as source, archive.open("rb") as again:
        tar = programs.start("tar", "-xf", "-", "-C", programs.folder, stdin=source)
        whole = archive.stem.endswith(_checksum(again.read))
        programs.finish(tar, "tar")
    return whole


def _pack(data: Path, stem: str) -> None:
    cache = _cache_folder()
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Runs that start together each write their own file, and the rename is atomic.
    part = cache / f"{data.parent.name}.part"
    try:
        with tarfile.open(part, "w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(data, data.name)
        with part.open("rb") as written:
            kept = part.rename(cache / f"{stem}-{_checksum(written.read)}.tar")
    finally:
        part.unlink(missing_ok=True)
    installation = stem.rpartition("-")[0]
    for other in (*cache.glob(f"{installation}-*.tar"), *cache.glob("*.part")):
        if other.stat().st_mtime < kept.stat().st_mtime - 60:
            other.unlink()


def _checksum(read: Callable[[int], bytes]) -> str:
    crc = 0
    while block := read(1 << 18):
        crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def _cache_stem(binaries: Binaries) -> str:
    program = binaries.folder / "postgres"
    status = program.stat()
    build = f"{binaries.version} {status.st_size} {status.st_mtime_ns} {os.uname().machine}"
    return f"cluster{_FORMAT}-{zlib.crc32(bytes(program)):08x}-{zlib.crc32(build.encode()):08x}"


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "publishrace")
