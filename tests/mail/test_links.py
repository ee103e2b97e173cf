import textwrap

import pytest

from pytest_publishrace.mail.masking import without
from tests.mail.letters import parsed

LINK = "https://app.test/reset?uid=MQ&token=c1-9f_x"
LONG = "https://app.test/reset/" + "a1B2c3D4e5" * 14


@pytest.mark.parametrize(
    "layout",
    [
        *("{}", "Go to {}.", "{}, then", "Is it {}?", "{}!", "{}...", "{}: now", "{};", "url={}"),
        *("<{}>", "<URL:{}>.", "({})", "(see {}).", "Reset ( {} )", "[{}]", "[Reset]({})"),
        *('"{}"', "'{}'", "“{}”", "«{}»", "*{}*", "_{}_", "`{}`", "<{}|Reset>", "{0}<{0}>"),
        *(
            "请点击{}\uff0c然后",
            "{}をクリック",
            "{}을 클릭",
            "&lt;{}&gt;",
            "Click here.{}",
            "{0}\n{0}",
            "> {}\n> x",
        ),
    ],
)
def test_a_link_ends_where_a_reader_ends_it(layout):
    assert parsed(f"\n{layout.format(LINK)}\n").links == [LINK]


@pytest.mark.parametrize(
    "link",
    [
        "http://testserver/reset/MQ/cx1-9f8e/",
        "http://web_1:8000/confirm/MQ:1tXk2p:Zz-_/",
        "http://[::1]:8000/a",
        "http://127.0.0.1:8000",
        "https://stage:secret@app.test/a",
        "https://app.test/v?t=YWJj==",
        "https://app.test/v?t=abc-",
        "https://app.test/v?t=abc_",
        "https://app.test/v?a=1&copy=2&reg=3",
        "https://app.test/#/v?next=https://b.test/c&user[email]=a@b.test",
        "https://app.test/wiki/Lease_(mail)",
        "https://bücher.test/größe/東京",
        "com.acme.app://reset?t=1",
    ],
)
def test_a_link_stays_whole(link):
    assert parsed(f"\nOpen {link}.\nThanks").links == [link]
    assert parsed(f"Content-Type: text/html\n\n<a href='{link}'>Open</a>").links == [link]


@pytest.mark.parametrize(
    "raw",
    [
        f"\nOpen <{LONG[:50]}\r\n  {LONG[50:]}> today",
        "\n" + textwrap.fill(f"Open {LONG} today", 72),
        "\n" + textwrap.fill(LONG, 76) + "\nThanks",
        f"Content-Type: text/plain; format=flowed; delsp=yes\n\n{LONG[:60]} \r\n{LONG[60:]}",
        f"Content-Transfer-Encoding: quoted-printable\n\n{LONG[:60]}=\r\n{LONG[60:]}",
        f"Content-Type: text/html\n\n<a href=' {LONG[:60]}\r\n{LONG[60:]}\n'>{LONG[:30]}…</a>",
        f"Content-Type: text/html\n\n<p>{LONG[:60]}<wbr>{LONG[60:90]}&#8203;{LONG[90:]}</p>Bye",
    ],
)
def test_a_wrapped_link_is_joined(raw):
    assert parsed(raw).links == [LONG]


@pytest.mark.parametrize("below", ["Thanks", "482913", "-----", "The Acme team", LINK])
def test_the_next_line_is_no_part_of_a_link(below):
    assert parsed(f"\n{LONG[:76]}\n{below}").links[0] == LONG[:76]


def test_entities_are_decoded_once():
    escaped = LINK.replace("&", "&amp;").replace("=", "&#x3D;")
    for raw in f"\n{escaped}", f"Content-Type: text/html\n\n<a href={escaped}>{escaped}</a>":
        assert parsed(raw).links == [LINK]


@pytest.mark.parametrize(
    ("link", "said", "shown"),
    [
        ("https://a.test/r/abcdef", "404 for https://a.test/r/abcdef", "404 for ***"),
        (
            "https://a.test/r?t=a%3Ab1c2d3&u=1",
            "GET /r: bad token a:b1c2d3",
            "GET /r: bad token ***",
        ),
        ("https://a.test/", "https://a.test/login is down", "https://a.test/login is down"),
    ],
)
def test_a_link_is_masked_whole_or_by_its_tokens(link, said, shown):
    assert without(said, [link]) == shown
