"""A private Podman service, with an image made of this machine's Postgres. Needs no registry."""

import os
import re
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.servers.helpers import short_folder, wait_until

IMAGE = "localhost/postgres-for-tests:1"
PROGRAMS = ("postgres", "initdb", "pg_dump", "psql")
CONFIGURATION = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
netns = "slirp4netns"
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""
# What the official image documents: its variables, and the command's arguments for the server.
ENTRY = """#!/bin/sh
set -e
echo "$POSTGRES_PASSWORD" > /tmp/password
eval initdb -U postgres --pwfile=/tmp/password "$POSTGRES_INITDB_ARGS"
echo "host all all all $POSTGRES_HOST_AUTH_METHOD" >> "$PGDATA/pg_hba.conf"
echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
echo "unix_socket_directories = '/tmp'" >> "$PGDATA/postgresql.conf"
exec "$@"
"""


def can_run():
    return os.geteuid() == 0 and all(map(shutil.which, ("podman", "runc", "slirp4netns")))


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def pack_image(bindir, folder):
    programs = [Path("/bin/sh"), *(bindir / name for name in PROGRAMS)]
    folders = output(bindir / "pg_config", "--pkglibdir", "--sharedir").split()
    modules = [Path(folders[0], name) for name in ("plpgsql.so", "dict_snowball.so")]
    libraries = re.findall(r"(/\S+) \(0x", output("ldd", *programs, *modules))
    (folder / "entry").write_text(ENTRY)
    (folder / "entry").chmod(0o755)
    (folder / "passwd").write_text("postgres:x:999:999::/tmp:/bin/sh\n")
    with tarfile.open(folder / "image.tar", "w", dereference=True) as tar:
        tar.add("/tmp", recursive=False)
        paths = [*programs, *modules, *libraries, folders[1], "/usr/share/zoneinfo/UTC"]
        for path in set(map(os.path.normpath, paths)):
            tar.add(path)
        tar.add(folder / "entry", "entry")
        tar.add(folder / "passwd", "etc/passwd")
    return folder / "image.tar"


class Engine:
    def __init__(self, folder):
        (folder / "containers.conf").write_text(CONFIGURATION)
        self.socket = folder / "podman.sock"
        self.command = ["env", f"CONTAINERS_CONF={folder / 'containers.conf'}", "podman"]
        self.command += [f"--root={folder / 'root'}", f"--runroot={folder / 'run'}"]
        self.command += [f"--tmpdir={folder / 'tmp'}", "--storage-driver=vfs"]
        self.environment = {
            "DOCKER_HOST": f"unix://{self.socket}",
            "TESTCONTAINERS_RYUK_DISABLED": "true",
            "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
            "TESTCONTAINERS_HOST_OVERRIDE": "127.0.0.1",
            "PUBLISHRACE_POSTGRES": "container",
            "PUBLISHRACE_IMAGE": IMAGE,
        }

    def podman(self, *arguments):
        return output(*self.command, *arguments, timeout=120)

    def containers(self):
        return self.podman("ps", "--all", "--format={{.Names}} {{.Ports}}").splitlines()


@contextmanager
def running_engine(bindir):
    with short_folder("/tmp") as folder:
        engine = Engine(folder)
        changes = ['ENTRYPOINT ["/entry"]', "USER postgres", f"ENV PATH={bindir}:/bin"]
        changes = [f"--change={change}" for change in changes]
        engine.podman("import", *changes, pack_image(bindir, folder), IMAGE)
        serve = [*engine.command, "system", "service", "--time=0", f"unix://{engine.socket}"]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as service:
            try:
                wait_until(engine.socket.exists)
                yield engine
            finally:
                engine.podman("rm", "--all", "--force", "--time=0")
                service.terminate()
