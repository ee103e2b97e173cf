"""`publishrace init`: write a commented configuration for a service."""

import argparse
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from pytest_publishrace.errors import PublishraceError

# A file that gives the kind of project away, and its usual commands to migrate and to start.
_USUAL = {
    "manage.py": ("{python} manage.py migrate", "{python} manage.py runserver --noreload {port}"),
    "alembic.ini": (
        "{python} -m alembic upgrade head",
        "{python} -m uvicorn app:app --port {port}",
    ),
    "bin/rails": ("bin/rails db:migrate", "bin/rails server --port {port}"),
    "go.mod": ("go run ./cmd/migrate", "go run ."),
    "package.json": ("npm run migrate", "npm start"),
}


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="publishrace init", description="Write a commented configuration for your service."
    )
    parser.add_argument("file", nargs="?", type=Path, default="publishrace.toml")
    path: Path = parser.parse_args(argv).file
    if path.is_dir():
        path /= "publishrace.toml"
    if path.suffix != ".toml" or not str(path).isprintable():
        raise PublishraceError(f"{str(path)!r} will not do: give a plain name that ends in .toml")
    text = _starter(path)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise PublishraceError(
            f"{path} exists and was left as it is. Name another file: publishrace init other.toml"
        ) from None
    except OSError as error:
        raise PublishraceError(f"cannot write {path}: {error.strerror}") from None
    print(f"Wrote {path}. Change its commands and routes to your service's, then run:\n")
    print(f"    pytest --publishrace-target={shlex.quote(str(path))}\n")
    print("To run the contract with every `pytest`, set publishrace_target in pytest's settings.")
    return 0


def _starter(path: Path) -> str:
    found = (commands for sign, commands in _USUAL.items() if (path.parent / sign).exists())
    migrate, start = next(found, ("./migrate", "./serve"))
    text = files("pytest_publishrace.contract").joinpath("starter.toml").read_text("utf-8")
    text = text.replace("@MIGRATE@", migrate).replace("@START@", start)
    return text.replace("@FILE@", shlex.quote(str(path)))
