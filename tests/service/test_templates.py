import json
import subprocess
from urllib.parse import unquote

import httpx
import psycopg
import pytest

from pytest_publishrace import templates
from pytest_publishrace.app.placeholders import fill_command, fill_sql
from pytest_publishrace.orchestrator import Reply

AWKWARD = ["a b", "it's", '"', "$(echo x) `y` $HOME; *", "\\", "../?#&%2F", "..", "{v}", "é\n"]
awkward = pytest.mark.parametrize("value", AWKWARD)


@awkward
def test_a_value_stays_one_segment_of_a_url(value):
    url = httpx.URL("http://localhost" + templates.fill_url("/a/{v}/b?q={v}", {"v": value}))
    segments = url.raw_path.decode().partition("?")[0].split("/")
    assert [unquote(segment) for segment in segments] == ["", "a", value, "b"]
    assert dict(url.params) == {"q": value}


@awkward
@pytest.mark.parametrize("word", ["'<{v}>'", '"<{v}>"', r"\<{v}\>"])
def test_a_value_stays_one_word_of_a_command(value, word):
    arguments, variables = fill_command(f"printf '%s|' {word} \"${{A}}\"", {"v": value})
    printed = subprocess.check_output(arguments, env={**variables, "A": "own"}).decode()
    assert printed == f"<{value}>|own|"


def test_a_value_stays_a_string_in_sql(address):
    sql = "SELECT {v}, -- it's\n '<{v}>', 'it''s {v}', '{{v}}'"
    with psycopg.connect(**address.keywords()) as connection:
        for value in AWKWARD:
            row = connection.execute(fill_sql(sql, {"v": value})).fetchone()
            assert row == (value, f"<{value}>", f"it's {value}", "{v}")


def test_json_keeps_types_and_other_braces():
    template = {"id": "{id}", "in": ["#{id}", 1, True], "query": "{ app { id } } {{id}}"}
    assert json.dumps(templates.fill_json(template, {"id": 7})) == json.dumps(
        {"id": 7, "in": ["#7", 1, True], "query": "{ app { id } } {id}"}
    )


def test_an_orchestrators_reply_has_the_same_escape():
    reply = Reply(200, {"a": ["{id}", "{{id}}", "{other}", None]}, {"Link": "{{url}} {url}"})
    filled = reply.filled(id="7", url="here")
    assert filled == Reply(200, {"a": ["7", "{id}", "{other}", None]}, {"Link": "{url} here"})
