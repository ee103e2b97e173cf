import httpx
import psycopg_pool
import pytest

from pytest_publishrace.orchestrator import Routes


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


@pytest.fixture(params=["wait", "poll", "respx"])
def deploy(request, race_db, orchestrator, http):
    """Deploy one app without any guard, and return how the build ended."""
    with psycopg_pool.ConnectionPool(race_db.dsn, min_size=2, open=True) as pool:

        def deploy():
            with pool.connection() as connection:
                connection.execute("SELECT 1")
            build = http.post(url, json={"app": "shop"}).json()
            while build["status"] == "running":
                build = http.get(f"{url}/builds/{build['id']}").json()
            return build["status"]

        url = orchestrator.url
        if request.param == "poll":
            orchestrator.routes = Routes(poll="GET /builds/{id}")
        if request.param == "respx":
            with orchestrator.mount(url := "https://builds.example.test"):
                yield deploy
        else:
            yield deploy


@pytest.mark.parametrize("way", ["burst", "explore"])
def test_builds_always_overlap_and_each_run_counts_its_own(race, orchestrator, deploy, way):
    assert deploy() == "succeeded"

    def check(run):
        assert sorted(run.results) == ["failed", "succeeded"]
        assert len(orchestrator.deploys) == 2

    getattr(race, way)([deploy] * 2, check=check, **({"rounds": 5} if way == "burst" else {}))
    assert [deploy.state for deploy in orchestrator.deploys] == ["succeeded"]


def test_a_plan_for_one_build_holds_in_every_run(race, orchestrator, deploy):
    orchestrator.refuse(times=1)

    def check(run):
        assert sorted(run.results) == ["refused", "succeeded"]

    race.explore([deploy] * 2, check=check)
    assert deploy() == "refused"
