"""The HTML page and JUnit XML, from real runs."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.reports.conftest import SALES, WORKERS, commands

MARKUP = "<script>alert(1)</script>\x1b[2J"
SHOWN = r"<script>alert(1)</script>\x1b[2J"
TESTS = f"""
    import smtplib
    from urllib.parse import urlsplit

    import pytest

    from pytest_publishrace import RaceFound

    MARKUP = {MARKUP!r}

    def test_sales(race, shop):
        race.explore([shop.sell] * 2, shop.check)

    def test_caught(race, shop):
        with pytest.raises(RaceFound):
            race.explore([shop.sell] * 3, shop.check)

    def test_caught_then_wrong(race, shop):
        test_caught(race, shop)
        assert "something" == "else"

    @pytest.mark.xfail(reason="known")
    def test_known(race, shop):
        race.explore([shop.sell] * 2, shop.check)

    @pytest.mark.skip(reason="not today")
    def test_skipped(race):
        pass

    def test_short_budget(race, shop):
        race.explore([shop.sell] * 4, lambda run: None, budget=40)

    def test_no_sql(race):
        race.explore([dict, list], lambda run: None)

    def test_unrelated():
        assert 0

    def test_fault(race, shop):
        def sell():
            with shop.pool.connection() as conn:
                for number in range(9):
                    conn.execute("SELECT sold FROM stock WHERE sold = %s", [number])
                conn.execute("SELECT " + "sold, " * 60 + "sold FROM stock")

        def check(run):
            assert not run.fault or len(run.steps) < 15

        race.explore([sell] * 2, check, faults=["crash"])

    def test_lock(race, shop):
        def check(run):
            assert not any(step.waits_for for step in run.steps)

        race.explore([shop.sell] * 2, check)

    def test_markup(race, race_db, shop, mail_server):
        password = urlsplit(race_db.dsn).password
        print(password, file=open("password", "w"))

        def sell():
            with shop.pool.connection() as conn:
                conn.execute(f"SELECT %s::text, %s::text /* {{MARKUP}} */", [MARKUP, password])
            with smtplib.SMTP(mail_server.host, mail_server.port) as smtp:
                mail = f"Subject: {{MARKUP}}\\r\\n\\r\\n"
                smtp.sendmail("shop@example.test", "owner@example.test", mail)
            raise ValueError(MARKUP + password)

        race.explore({{MARKUP: sell, "other": shop.sell}}, lambda run: None)
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.tags, self.links, self.rows, self.failures = set(), [], [], []
        self._open = None
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        if tag in ("tr", "article"):
            self._open = self.rows if tag == "tr" else self.failures
            self._open.append("")

    def handle_endtag(self, tag):
        if tag in ("tr", "article"):
            self._open = None

    def handle_data(self, data):
        if self._open:
            self._open[-1] = " ".join(f"{self._open[-1]} {data}".split())


def about(name, texts):
    (text,) = [text for text in texts if re.search(rf"::{name}\b", text)]
    return text


@pytest.mark.parametrize(("workers", "family"), [((), "xunit1"), (WORKERS, "xunit2")])
def test_page_and_junit_of_a_mixed_run(project, workers, family):
    project.write(test_shop=TESTS)
    junit = ("--junitxml=junit.xml", "-o", f"junit_family={family}")
    result = project.run("--publishrace-html=out/races.html", "--tb=short", *junit, *workers)
    result.assert_outcomes(failed=7, passed=2, skipped=1, xfailed=1)
    page = Page(project.path / "out/races.html")
    (command,) = [command for command in commands(result) if "test_sales" in command]

    assert len(page.failures) == 6
    sales = about("test_sales", page.failures)
    for part in ("assert 1 == 2", "forced switch to B", "$1 = 1", "conftest.py:", command):
        assert part in sales
    assert "waits for a lock held by" in about("test_lock", page.failures)
    assert re.search(r"\d steps, \d+ to \d+", about("test_fault", page.failures))
    assert "sold, ... FROM stock in full SELECT sold, sold," in about("test_fault", page.failures)
    assert "Fault: dies here" in about("test_fault", page.failures)
    assert "No SQL reached the proxy" in about("test_no_sql", page.failures)
    assert "forced switch" not in about("test_caught_then_wrong", page.failures)

    assert about("test_no_sql", page.rows).startswith("error")
    assert re.match("passed .* 1 race failed without failing", about("test_caught", page.rows))
    assert re.match("passed .* every order with up to", about("test_short_budget", page.rows))
    assert re.match("skipped .* not today", about("test_skipped", page.rows))
    assert re.match("expected failure .* known", about("test_known", page.rows))
    assert "1 test without a race failed" in page.source

    markup = about("test_markup", page.failures)
    for part in (f"Actor {SHOWN}", f"/* {SHOWN} */", f"$1 = '{SHOWN}', $2 = '***'"):
        assert part in markup
    assert re.search(r"mail: send .?<script>", markup)
    assert "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    password = (project.path / "password").read_text().strip()
    for output in (page.source, result.stdout.str(), (project.path / "junit.xml").read_text()):
        assert "\x1b" not in output
        assert password[:12] not in output
        assert password[-12:] not in output

    properties = {
        case.get("name"): {p.get("name"): p.get("value") for p in case.iter("property")}
        for case in ElementTree.parse(project.path / "junit.xml").iter("testcase")
    }
    assert properties["test_sales"] == {
        "publishrace_schedule": command.rpartition("=")[2],
        "publishrace_replay": command,
    }
    assert properties["test_caught"] == properties["test_caught_then_wrong"] == {}


def test_the_rules_table_claims_only_what_was_checked(project):
    project.write(
        target="""
        from pytest_publishrace.contract.builtin import Legacy

        class Mine(Legacy):
            skip = {11: "apps go <down> on purpose"}
        """
    )
    chosen = "(rule_02 and explore) or rule_05 or rule_11 or (rule_12 and first-burst)"
    project.run(
        *("--publishrace-target=target:Mine", "--publishrace-rounds=2", "-k", chosen),
        *("--publishrace-html=page.html", *WORKERS),
    )
    page = Page(project.path / "page.html")
    rules = dict(row.split(" ", 1) for row in page.rows)
    assert rules["1"].startswith("not run Simultaneous first publishes")
    assert rules["2"].startswith("failed")
    assert re.match("passed .* every order tried", rules["5"])
    assert re.match("skipped .* apps go <down> on purpose", rules["11"])
    assert rules["12"].startswith("partly checked")
    (failure,) = page.failures
    assert re.search("orchestrator: deploy.*--publishrace-replay=.*Usual cause", failure)


def test_the_ini_path_starts_at_the_ini_file_and_a_stopped_run_says_so(project, monkeypatch):
    project.pytester.makeini("[pytest]\npublishrace_html = page.html")
    project.write(**{"sub/test_sales": SALES + "\n    def test_later(race): pass"})
    monkeypatch.chdir("sub")
    project.run("-x").stdout.fnmatch_lines(["*report written to*page.html*"])
    assert "stopped early" in (project.path / "page.html").read_text()


@pytest.mark.parametrize("path", [".", "conftest.py/page.html", "conftest.py"])
def test_a_bad_path_stops_the_run_and_harms_nothing(project, path):
    project.write(test_one="def test_one(): open('ran', 'w')")
    before = (project.path / "conftest.py").read_text()
    result = project.run("--publishrace-html", path)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: --publishrace-html: cannot write *"])
    assert not (project.path / "ran").exists()
    assert (project.path / "conftest.py").read_text() == before


def test_without_the_option_nothing_is_imported_for_it(project):
    project.write(
        test_one="""
        import sys

        def test_one():
            assert not {"jinja2", "pytest_publishrace.report"} & set(sys.modules)
        """
    )
    project.run().assert_outcomes(passed=1)
