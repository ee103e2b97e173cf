import sys

import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.postgres.servers import binaries as module
from pytest_publishrace.postgres.servers.binaries import find_binaries
from pytest_publishrace.postgres.servers.choice import open_server
from pytest_publishrace.postgres.servers.settings import Settings


def install(folder, says, programs=("postgres", "initdb", "psql")):
    folder.mkdir(parents=True)
    for name in programs:
        (folder / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (folder / name).chmod(0o755)
    return folder


def version(number):
    return f"postgres (PostgreSQL) {number} (Some Build 1.2)"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """An empty machine, with the usual folders under tmp_path."""
    usual = [f"{tmp_path}/{pattern.lstrip('/')}" for pattern in module.USUAL_FOLDERS]
    monkeypatch.setattr(module, "USUAL_FOLDERS", usual)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path / "venv"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "active"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    "place",
    ["bin", "active/bin", "usr/lib/postgresql/16/bin", "opt/homebrew/opt/postgresql@16/bin"],
)
def test_usual_places(machine, place):
    folder = install(machine / place, version("16.4"))
    assert find_binaries() == module.Binaries(folder, "16.4")


def test_pg_config_knows_an_unusual_place(machine):
    folder = install(machine / "some where", version("18beta1"))
    install(machine / "bin", folder, ["pg_config"])
    assert find_binaries().folder == folder


def test_newest_complete_installation_wins(machine):
    debian = machine / "usr/lib/postgresql"
    install(machine / "bin", version("12.1"))
    install(debian / "17/bin", version("17.0"), ["psql", "initdb"])
    for number in ("9.6", "14", "16"):
        install(debian / number / "bin", version(number))
    assert find_binaries().version == "16"


def test_wrong_bindir_is_an_error_though_there_are_others(machine):
    install(machine / "bin", version("16.4"))
    with pytest.raises(PublishraceError, match=r"--publishrace-bindir: .* has no postgres"):
        find_binaries(str(machine / "typo"))


def test_one_message_says_where_we_looked_and_what_to_install(machine):
    install(machine / "usr/lib/postgresql/17/bin", version("17.0"), ["psql"])
    install(machine / "bin", version("13.2"))
    with pytest.raises(PublishraceError) as caught, open_server(Settings()):
        pass
    for words in (
        "PUBLISHRACE_DSN",
        "only client",
        "13.2",
        "homebrew",
        "absent.sock",
        "apt install",
    ):
        assert words in str(caught.value)
