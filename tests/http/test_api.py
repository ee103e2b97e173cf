"""The fake API outside a race."""

import gzip

import httpx
import pytest

from pytest_publishrace import PublishraceError
from pytest_publishrace.http import FakeApi

HARD_CODED = "https://pay.example.test"


@pytest.fixture(params=["served", "mounted"])
def url(request, fake_api):
    if request.param == "served":
        yield fake_api.url
    else:
        with fake_api.mount(HARD_CODED):
            yield HARD_CODED


def test_routes_match_and_record_as_in_respx(fake_api, http, url):
    big = fake_api.post("/charges", json__amount=9, headers={"X-A": "b"}).respond(402)
    packed = {"content": gzip.compress(b"hello"), "headers": {"Content-Encoding": "gzip"}}
    fake_api.get("/file", params={"q": "é"}).respond(**packed)
    fake_api.delete("/file").respond(204)

    @fake_api.get(path__regex=r"/charges/(?P<id>\w+)")
    async def read(request, id):
        return httpx.Response(200, json=id)

    assert http.post(f"{url}/charges", json={"amount": 9}, headers={"x-a": "b"}).status_code == 402
    assert [http.get(f"{url}/file?q=é").text for _ in range(2)] == ["hello"] * 2
    assert http.delete(f"{url}/file").status_code == 204
    assert http.get(f"{url}/charges/ch_1").json() == "ch_1"
    assert (big.call_count, fake_api.calls.call_count) == (1, 5)
    assert big.calls.last.request.content == b'{"amount":9}'


def test_a_transport_error_closes_the_connection(fake_api, http, url):
    route = fake_api.get("/").mock(side_effect=httpx.ConnectError)
    with pytest.raises(httpx.TransportError):
        http.get(url)
    assert route.call_count == 1


@pytest.mark.parametrize("place", ["header.idempotency-key", "query.key", "body.meta.key"])
def test_an_idempotency_key_repeats_the_first_reply(fake_api, http, url, place):
    route = fake_api.post("/").mock(side_effect=map(httpx.Response, [200, 500, 201, 202]))

    def post(key, amount=1):
        parts = {"headers": {"Idempotency-Key": key}, "params": {"key": key}}
        return http.post(url, json={"meta": {"key": key}, "amount": amount}, **parts).status_code

    assert post("a") == 200
    fake_api.idempotent(place)
    assert [post("a"), post("a"), post("a"), post("a", 2), post("b")] == [500, 201, 201, 422, 202]
    assert (route.call_count, fake_api.calls.call_count) == (4, 6)


@pytest.mark.parametrize(
    ("effect", "words"),
    [
        (lambda request: 1 / 0, "ZeroDivisionError"),
        (lambda request: None, "no route matches"),
        (lambda request: request, "passes nothing through"),
        (lambda request: {}, "must be an httpx.Response"),
        (iter(()), "has run out"),
    ],
)
def test_a_route_that_cannot_answer_is_reported(fake_api, http, effect, words):
    fake_api.get("/a").mock(side_effect=effect)
    assert http.get(f"{fake_api.url}/a").is_error
    with pytest.raises(PublishraceError, match=words):
        fake_api.raise_on_misses()


def test_an_unmatched_request_fails_the_test(pytester):
    pytester.makepyfile("""
        import httpx

        def test_it(fake_api):
            fake_api.post("/v1/refunds")
            httpx.post(f"{fake_api.url}/v1/refund", params={"key": "hunter" + "2"}, trust_env=False)
    """)
    result = pytester.runpytest("-p", "no:django", "-p", "no:asyncio")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*POST /v1/refund: no route*", "*Its routes: POST /v1/refunds"])
    result.stdout.no_fnmatch_line("*hunter2*")


def test_a_webhook_is_sent_to_loopback_alone(fake_api, http):
    @fake_api.post("/pay")
    def pay(request):
        fake_api.send_webhook(request.url.params["to"], json={"paid": True})
        return httpx.Response(201)

    with FakeApi() as app, app.mount(HARD_CODED):
        hook = app.post("/hook")
        http.post(f"{fake_api.url}/pay", params={"to": f"{app.url}/hook"})
        fake_api.wait_for_webhooks()
        assert [(sent.to, sent.status) for sent in fake_api.webhooks] == [("/hook", 200)]

        http.post(f"{fake_api.url}/pay", params={"to": f"{HARD_CODED}/hook"})
        with pytest.raises(PublishraceError, match="a URL on loopback"):
            fake_api.wait_for_webhooks()
        assert [call.request.content for call in hook.calls] == [b'{"paid":true}']


def test_a_webhook_needs_a_call(fake_api):
    with pytest.raises(PublishraceError, match="belongs in a route's reply function"):
        fake_api.send_webhook(print)
