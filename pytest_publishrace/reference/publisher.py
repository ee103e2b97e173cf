"""Claim, build, record."""

import logging
import smtplib
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from email.message import EmailMessage
from threading import Event, Thread
from typing import Any

import httpx
import psycopg
from psycopg_pool import ConnectionPool

from pytest_publishrace.reference.deployments import SCHEMA, Claim, Deployments
from pytest_publishrace.reference.errors import PublishFailed

log = logging.getLogger(__name__)
FAILURE_SUBJECT = "Publish failed"


@dataclass(frozen=True)
class Config:
    """Times are in seconds."""

    database_url: str = field(repr=False)
    orchestrator_url: str
    heartbeat_interval: float = 30
    stale_after: float = 300
    orchestrator_timeout: float = 2 * 3600
    smtp_host: str | None = None
    """Without it, no mail is sent."""
    smtp_port: int = 25
    sender: str = "publishing@example.test"
    pool_size: int = 8


class Publisher:
    """One for each process. Safe to call from many threads."""

    store = Deployments
    poll_interval = 2.0
    most_failed_polls = 5

    def __init__(self, config: Config) -> None:
        self.config = config
        self.pool = ConnectionPool(
            config.database_url, min_size=config.pool_size, kwargs={"autocommit": True}, open=True
        )
        self.pool.wait()
        self.deployments = self.store(self.pool, timedelta(seconds=config.stale_after))
        self.http = httpx.Client(
            timeout=httpx.Timeout(10, read=config.orchestrator_timeout),
            limits=httpx.Limits(max_connections=None),  # each running build holds one
            trust_env=False,  # the orchestrator is internal: no proxy
        )

    def close(self) -> None:
        self.http.close()
        self.pool.close()

    def migrate(self) -> None:
        with self.pool.connection() as connection:
            connection.execute(SCHEMA)

    def publish(self, project_id: int, slug: str) -> int:
        """Return the deployment's id once it is live.

        Raises `PublishInProgress`, `SlugTaken` or `PublishFailed`.
        """
        claim = self.deployments.claim(project_id, slug)
        self.build(claim)
        return claim.id

    def build(self, claim: Claim) -> None:
        try:
            with self.heartbeat(claim):
                self.deploy(claim)
        except Exception as cause:  # whatever it was, the claim must not outlive the build
            error = str(cause) or type(cause).__name__
            if owner_email := self.deployments.fail(claim, error):
                self.mail_failure(owner_email, claim.slug, error)
            raise PublishFailed(claim.id, error) from cause
        if not self.deployments.succeed(claim):
            raise PublishFailed(claim.id, "the build was given up after a long silence")

    def deploy(self, claim: Claim) -> None:
        # The token lets an orchestrator turn away an owner that was replaced before it called.
        release = {"app": claim.slug, "deployment_id": claim.id, "token": claim.token}
        deadline = time.monotonic() + self.config.orchestrator_timeout
        reply = self.start_build(release)
        is_json = reply.headers.get("content-type", "").startswith("application/json")
        build = reply.json() if is_json and reply.content else {}
        if not reply.is_success:
            reason = build.get("error", reply.reason_phrase)
            raise RuntimeError(f"the orchestrator answered {reply.status_code}: {reason}")
        if reply.status_code == httpx.codes.ACCEPTED and build.get("status") == "running":
            self.follow(build["id"], deadline)

    def start_build(self, release: dict[str, Any]) -> httpx.Response:
        url, key = f"{self.config.orchestrator_url}/deploys", self.idempotency_key()
        try:
            return self.http.post(url, json=release, headers=key)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            # The build may have started all the same. Only the key makes it safe to ask again.
            return self.http.post(url, json=release, headers=key)

    def idempotency_key(self) -> dict[str, str]:
        return {"Idempotency-Key": str(uuid.uuid4())}

    def follow(self, build_id: str, deadline: float) -> None:
        """For an orchestrator that answers at once. A failed poll says nothing about the build."""
        url, failures = f"{self.config.orchestrator_url}/deploys/{build_id}", 0
        while time.monotonic() < deadline:
            try:
                build, failures = self.http.get(url).raise_for_status().json(), 0
            except httpx.HTTPError:
                if (failures := failures + 1) > self.most_failed_polls:
                    raise
            else:
                if build["status"] == "succeeded":
                    return
                if build["status"] != "running":
                    raise RuntimeError(f"the build failed: {build['error']}")
            time.sleep(self.poll_interval)
        raise TimeoutError("the build took too long")

    @contextmanager
    def heartbeat(self, claim: Claim) -> Iterator[None]:
        ended = Event()

        def beat() -> None:
            while not ended.wait(self.config.heartbeat_interval):
                try:
                    if not self.deployments.beat(claim):
                        return
                except psycopg.Error:  # the threshold allows for several missed beats
                    log.warning("deployment %s missed a heartbeat", claim.id, exc_info=True)

        Thread(target=beat, name=f"heartbeat-{claim.id}", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def mail_failure(self, to: str, slug: str, error: str) -> None:
        config = self.config
        if not config.smtp_host:
            return
        try:
            mail = EmailMessage()
            mail["From"], mail["To"] = config.sender, to
            mail["Subject"] = f"{FAILURE_SUBJECT}: {slug}"
            mail.set_content(error)
            domain = config.sender.partition("@")[2]
            with smtplib.SMTP(config.smtp_host, config.smtp_port, domain, timeout=30) as server:
                server.send_message(mail)
        except (OSError, ValueError):  # the failure is stored and on show all the same
            log.exception("could not mail the failure of %r", slug)
