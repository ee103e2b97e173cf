import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import respx

from pytest_publishrace import PublishraceError
from pytest_publishrace.orchestrator import Reply, Routes

HARD_CODED = "https://builds.example.test"


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


@pytest.fixture(params=["socket", "respx"])
def url(request, orchestrator):
    if request.param == "socket":
        yield orchestrator.url
    else:
        with orchestrator.mount(HARD_CODED):
            yield HARD_CODED


@pytest.fixture
def later():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_a_deploy_is_recorded_with_its_app_payload_and_times(orchestrator, url, http):
    reply = http.post(url, json={"app": "shop", "commit": "abc"}, headers={"Idempotency-Key": "k"})
    [deploy] = orchestrator.deploys
    assert reply.json() == {"id": deploy.id, "app": "shop", "status": "succeeded"}
    assert deploy.payload == {"app": "shop", "commit": "abc"}
    assert deploy.request.headers["idempotency-key"] == "k"
    assert deploy.started_at <= deploy.ended_at


@pytest.mark.parametrize(
    ("method", "path", "body", "app"),
    [
        ("POST", "/deploy", {"json": {"slug": "shop"}}, "shop"),
        ("PUT", "//v1/builds/?app=shop", {}, "shop"),
        ("POST", "/", {"data": {"app": "shöp"}}, "shöp"),
        ("POST", "/", {"content": iter([b'{"app":', b" 7}"])}, "7"),
        ("POST", "/", {"content": b"\xff not json"}, None),
        ("POST", "/", {"json": ["shop"]}, None),
    ],
)
def test_default_routes_take_any_write_for_a_deploy(orchestrator, http, method, path, body, app):
    assert http.request(method, orchestrator.url + path, **body).status_code == 200
    assert [deploy.app for deploy in orchestrator.deploys] == [app]


def test_a_release_during_another_of_the_same_app_fails(orchestrator, url, http, later):
    orchestrator.hold(times=1)
    first = later(http.post, url, json={"app": "shop"})
    held = orchestrator.wait_for_deploy()
    assert "another release" in http.post(url, json={"app": "shop"}).json()["error"]
    assert http.post(url, json={"app": "blog"}).status_code == 200
    assert not first.done()
    held.finish()
    assert first.result().status_code == 200
    assert http.post(url, json={"app": "shop"}).status_code == 200


def test_fail_refuse_and_drop_until_told_otherwise(orchestrator, url, http):
    orchestrator.fail('disk "full"')
    reply = http.post(url)
    assert (reply.status_code, reply.json()["error"]) == (500, 'disk "full"')
    orchestrator.refuse()
    assert http.post(url).status_code == 503
    orchestrator.drop()
    with pytest.raises(httpx.RemoteProtocolError):
        http.post(url)
    orchestrator.finish()
    http.post(url)
    states = [deploy.state for deploy in orchestrator.deploys]
    assert states == ["failed", "refused", "dropped", "succeeded"]


def test_a_plan_can_be_for_one_app_and_ends_its_held_build(orchestrator, url, http, later):
    orchestrator.hold(app="shop")
    held = later(http.post, url, json={"app": "shop"})
    orchestrator.wait_for_deploy()
    assert http.post(url, json={"app": "blog"}).status_code == 200
    orchestrator.fail(app="shop")
    assert held.result().status_code == 500


def test_a_held_build_runs_into_the_clients_timeout(orchestrator, url, http):
    orchestrator.hold()
    with pytest.raises(httpx.ReadTimeout):
        http.post(url, timeout=0.01)
    assert orchestrator.wait_for_deploy().running


def test_a_stalled_build_frees_the_host_and_keeps_its_caller(orchestrator, url, http, later):
    orchestrator.hold(times=1)
    stuck = later(http.post, url, json={"app": "shop"})
    orchestrator.wait_for_deploy().stall()
    assert http.post(url, json={"app": "shop"}).status_code == 200
    assert not stuck.done()
    orchestrator.deploys[0].fail()
    assert stuck.result().status_code == 500


def test_create_then_poll_with_the_users_own_shapes(orchestrator, url, http):
    orchestrator.routes = Routes(
        deploy="POST /v1/apps/{name}/releases",
        app="path.name",
        poll="GET /v1/releases/{id}",
        created=Reply(201, {"release": {"id": "{id}"}}, {"Location": "/v1/releases/{id}"}),
        running=Reply(200, {"phase": "pending"}),
        failed=Reply(200, {"phase": "crashed", "log": ["{error}"]}),
        other={"POST /token": Reply(200, {"token": "t"})},
    )
    orchestrator.hold()
    assert http.post(f"{url}/token").json() == {"token": "t"}
    build = url + http.post(f"{url}/v1/apps/my%20shop/releases").headers["location"]
    assert http.get(build).json() == {"phase": "pending"}
    orchestrator.fail("oom")
    assert http.get(build).json() == {"phase": "crashed", "log": ["oom"]}
    assert http.get(f"{url}/v1/releases/99").status_code == 404
    assert [deploy.app for deploy in orchestrator.deploys] == ["my shop"]


@pytest.mark.parametrize(
    ("routes", "method", "cause"),
    [
        (Routes(), "GET", "no route matches"),
        (Routes(deploy="POST /builds"), "POST", "no route matches"),
        (Routes(app="body.site.name"), "POST", "it has no body.site.name"),
    ],
)
def test_no_count_is_given_after_a_request_that_was_not_understood(
    orchestrator, http, routes, method, cause
):
    orchestrator.routes = routes
    assert http.request(method, f"{orchestrator.url}/deploy").status_code == 404
    with pytest.raises(PublishraceError, match=f"{method} '/deploy' .{cause}"):
        len(orchestrator.deploys)


def test_an_unknown_route_fails_a_test_that_never_counts(pytester):
    pytester.makepyfile("""
        import http.client
        def test_it(orchestrator):
            client = http.client.HTTPConnection(orchestrator.url.removeprefix("http://"))
            client.request("GET", "/deploy")
            client.getresponse().read()
            client.close()
    """)
    result = pytester.runpytest("-p", "no:django", "-p", "no:asyncio")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*did not understand GET '/deploy'*"])


@pytest.mark.parametrize(
    "fields",
    [{"deploy": "/builds"}, {"deploy": "POST /a?b=c"}, {"poll": "GET /builds"}, {"app": "slug"}],
)
def test_a_bad_route_is_refused(fields):
    with pytest.raises(PublishraceError):
        Routes(**fields)


def test_one_connection_serves_many_calls_and_garbage_closes_only_its_own(orchestrator):
    address = ("127.0.0.1", httpx.URL(orchestrator.url).port)
    call = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n"
    with socket.create_connection(address, 5) as good, socket.create_connection(address, 5) as bad:
        for _ in range(2):
            good.sendall(call)
            assert good.recv(4096).startswith(b"HTTP/1.1 200")
        bad.sendall(b"nonsense\r\n\r\n")
        assert bad.recv(4096) == b""
        good.sendall(call)
        assert good.recv(4096).startswith(b"HTTP/1.1 200")


def test_a_build_held_behind_respx_leaves_the_event_loop_free(orchestrator):
    async def publish():
        async with httpx.AsyncClient(trust_env=False) as client:
            call = asyncio.create_task(client.post(HARD_CODED))
            (await asyncio.to_thread(orchestrator.wait_for_deploy)).finish()
            return await call

    orchestrator.hold()
    with orchestrator.mount(HARD_CODED):
        assert asyncio.run(publish()).status_code == 200


def test_a_mount_shares_httpx_with_loopback_and_other_routers(orchestrator, http):
    with orchestrator.mount(f"{HARD_CODED}/api"), respx.mock() as other:
        other.get("https://other.example.test/").respond(204)
        assert http.get("https://other.example.test/").status_code == 204
        http.post(f"{HARD_CODED}/api/deploy")
        http.post(orchestrator.url)
    assert len(orchestrator.deploys) == 2


@pytest.mark.parametrize(
    ("place", "builds"), [("header.Idempotency-Key", 1), ("body.ref", 1), ("", 2)]
)
def test_a_repeated_key_gets_the_build_whose_reply_was_lost(orchestrator, place, builds):
    orchestrator.routes = Routes(idempotency_key=place)
    orchestrator.lose_reply(times=1)
    request = {"json": {"app": "shop", "ref": 7}, "headers": {"idempotency-key": "k"}}
    with httpx.Client(trust_env=False) as http:
        with pytest.raises(httpx.RemoteProtocolError):
            http.post(orchestrator.url, **request)
        assert http.post(orchestrator.url, **request).json()["id"] == str(builds)
    assert [deploy.state for deploy in orchestrator.deploys] == ["succeeded"] * builds
