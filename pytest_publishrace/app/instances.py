"""The running processes of a service. When one of them dies, the whole service has."""

import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from threading import Event, Lock, Thread

from pytest_publishrace.app.client import Client
from pytest_publishrace.app.commands import Output, Shell
from pytest_publishrace.app.config import ServiceConfig
from pytest_publishrace.app.programs import Program, Url
from pytest_publishrace.app.steps import Command
from pytest_publishrace.clock import monotonic
from pytest_publishrace.errors import PublishraceError
from pytest_publishrace.masking import scrub_output
from pytest_publishrace.processes import Process, end_family
from pytest_publishrace.templates import Values, fill_url

__tracebackhide__ = True  # A traceback shows arguments, and these hold passwords.

_LAST_LINES = 30


class Instance:
    process: Process

    def __init__(self, program: Program, number: int, port: int) -> None:
        self.program = program
        self.number = number
        self.port = port
        self.is_ready = False
        self.origin = f"http://{program.url.host if program.url else 'localhost'}:{port}"
        name = f'the process "{program.name}"' if program.name else "the service"
        self.name = f"instance {number} of {name}" if program.instances > 1 else name

    def start(self, config: ServiceConfig, values: Values, stack: ExitStack) -> None:
        program = self.program
        self._values = {**values, "port": self.port, "instance": self.number}
        self._path = fill_url(program.url.path, self._values) if program.url else ""
        self._shell = Shell(config.folder, program.env, self._values)
        self._key = f"processes.{program.name}." if program.name else ""
        self.output = out = stack.enter_context(Output(polled=self._path))
        running = self._shell.running(f"{self._key}start", program.start, self._values, out, out)
        self.process = stack.enter_context(running)

    def not_ready(self, client: Client, timeout: float) -> str | None:
        match self.program.ready:
            case None:
                return None
            case Url():
                return client.not_ready(self.origin + self._path, timeout)
            case Command() as command:
                try:
                    self._shell.run(f"{self._key}ready", command, self._values, timeout)
                except PublishraceError as error:
                    return str(error)
                return None
            case line:
                found = line.search(scrub_output(self.output.whole()))
                return None if found else f"nothing in its output matches {line.pattern!r}"

    def last_words(self) -> str:
        """The end of its output. All of that is kept in a file that only the user can read."""
        self.output.take()  # so that the test's log does not repeat it
        if not (lines := self.output.without_polls(self.output.whole())):
            return "It wrote nothing."
        prefix = f"publishrace-{self.program.name or 'service'}-"
        descriptor, path = tempfile.mkstemp(".log", prefix)
        with open(descriptor, "w", encoding="utf-8") as log:
            log.writelines(f"{line}\n" for line in lines)
        last = "".join(f"\n  {line[:1000]}" for line in lines[-_LAST_LINES:])
        return f"Its last lines:{last}\nIts full log: {path}"


class Instances:
    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        with ExitStack() as taken:  # Each port is kept until all are chosen, so they differ.
            self._all = [
                Instance(program, number, _free_port(program.url, taken))
                for program in config.programs
                for number in range(1, program.instances + 1)
            ]
        self.web = [one for one in self._all if one.program.gets_requests]
        firsts = [one for one in self._all if one.number == 1 and one.program.name]
        self.ports = {f"{one.program.name}_port": one.port for one in firsts}
        self._started: list[Instance] = []
        self._lock, self._ended = Lock(), Event()
        self._death = ""

    def start(self, values: Values, client: Client, stack: ExitStack) -> None:
        """In the table's order. A first instance goes alone, as it may migrate the database."""
        running = stack.enter_context(ExitStack())
        stack.callback(self._stop)
        firsts = [[one] for one in self._all if one.number == 1]
        for together in *firsts, [one for one in self._all if one.number > 1]:
            for instance in together:
                instance.start(self._config, values, running)
                self._started.append(instance)
                Thread(target=self._watch, args=[instance], daemon=True).start()
            for instance in together:
                self._wait_until_ready(instance, client)

    def assert_running(self, within: float = 0) -> None:
        """Raises if a process has died, or dies `within` these seconds."""
        self._ended.wait(within)
        for instance in self._started:
            self._look_at(instance)
        with self._lock:
            if self._death:
                raise PublishraceError(self._death)

    def log(self) -> Iterator[str]:
        """What each has written since the last call."""
        for instance in self._started:
            if lines := instance.output.without_polls(instance.output.take()):
                yield "\n".join([f"The output of {instance.name}:", *lines])

    def _watch(self, instance: Instance) -> None:
        instance.process.wait()
        self._look_at(instance)

    def _look_at(self, instance: Instance) -> None:
        if self._ended.is_set() or not (ending := instance.process.ending()):
            return
        with self._lock:
            if self._ended.is_set():
                return
            self._ended.set()
            when = "" if instance.is_ready else " before it was ready"
            self._death = f"{instance.name} {ending}{when}. "
            self._death += instance.last_words()
        for other in self._started:  # Whoever waits for the dead one now gets an answer.
            other.process.kill_family()

    def _stop(self) -> None:
        with self._lock:
            self._ended.set()
        end_family(*(instance.process.family for instance in self._started))

    def _wait_until_ready(self, instance: Instance, client: Client) -> None:
        timeout = self._config.timeout
        deadline = monotonic() + timeout
        while problem := instance.not_ready(client, max(deadline - monotonic(), 0.5)):
            self.assert_running()
            if monotonic() > deadline:
                if instance.program.url:
                    problem += (
                        f". It listens on {', '.join(instance.process.listening()) or 'no port'}"
                    )
                raise PublishraceError(
                    f"{instance.name} was not ready within {timeout:g} s (`timeout`): "
                    f"{scrub_output(problem)}. {instance.last_words()}"
                )
            time.sleep(0.02)
        instance.is_ready = True


def _free_port(url: Url | None, taken: ExitStack) -> int:
    if not url or not url.port:
        return int(taken.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])
    with suppress(OSError), socket.create_connection((url.host.strip("[]"), url.port), 1):
        raise PublishraceError(
            f"port {url.port} is in use, so the checks would reach another program. "
            "Stop that one, or give the service {port} and write `ready` as a path"
        )
    return url.port
