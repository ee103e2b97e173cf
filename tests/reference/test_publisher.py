"""What the contract leaves open. The contract itself runs on the reference in tests/contract."""

import socket
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from pytest_publishrace.reference import (
    Config,
    Publisher,
    PublishFailed,
    PublishInProgress,
    SlugTaken,
    publish_from_agent,
    publish_from_workspace,
)


@pytest.fixture
def publisher(race_db, orchestrator):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host, port = deaf.getsockname()
        config = Config(race_db.dsn, orchestrator.url, smtp_host=host, smtp_port=port, pool_size=5)
        with closing(Publisher(config)) as publisher:
            publisher.migrate()
            yield publisher


@pytest.fixture
def project(publisher):
    return publisher.deployments.create_project("shop", "owner@example.test")


@pytest.mark.slow
def test_five_publishers_are_explored_completely(race, orchestrator, publisher, project):
    def publish():
        with suppress(PublishInProgress):
            publisher.publish(project, "shop")

    def check(run):
        assert len(orchestrator.deploys) == 1

    assert race.explore([publish] * 5, check=check).complete


def test_a_mail_server_that_is_down_hides_no_failure(orchestrator, publisher, project, caplog):
    orchestrator.fail("out of memory")
    with pytest.raises(PublishFailed, match="out of memory"):
        publisher.publish(project, "shop")
    assert "out of memory" in publisher.deployments.get(project).error
    assert "could not mail" in caplog.text


def test_each_attempt_sends_a_greater_token(orchestrator, publisher, project):
    publisher.publish(project, "shop")
    publisher.publish(project, "shop")
    assert [deploy.payload["token"] for deploy in orchestrator.deploys] == [1, 2]


def test_a_live_app_cannot_move_to_a_taken_slug(publisher, project):
    other = publisher.deployments.create_project("blog", "owner@example.test")
    publisher.publish(project, "shop")
    publisher.publish(other, "blog")
    with pytest.raises(SlugTaken):
        publisher.publish(other, "shop")
    assert publisher.deployments.get(other).status == "done"
    assert publish_from_agent(publisher, other, "shop").status == "error"


def test_clean_up_fails_a_dead_build_and_fences_its_owner(race_db, publisher, project):
    deployments = publisher.deployments
    claim = deployments.claim(project, "shop")
    race_db.advance(timedelta(minutes=10))
    deployments.clean_up()
    assert not deployments.beat(claim)
    assert not deployments.succeed(claim)
    assert deployments.get(project).error == "the build was interrupted"


def test_a_workspace_stops_following_an_owner_that_died(race_db, publisher, project, monkeypatch):
    publisher.deployments.claim(project, "shop")
    clean_up = publisher.deployments.clean_up

    def ten_minutes_later():
        race_db.advance(timedelta(minutes=10))
        clean_up()

    monkeypatch.setattr(publisher.deployments, "clean_up", ten_minutes_later)
    assert publish_from_workspace(publisher, project, "shop", poll_interval=0).status == "failed"
