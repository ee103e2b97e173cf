"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN_ELSEWHERE = re.compile(r"<!-- run by (\S+) -->")


def examples(name):
    text = PAGES[name].read_text()
    return "" if RUN_ELSEWHERE.search(text) else "\n\n".join(BLOCK.findall(text))


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_examples_pass(pytester, name):
    pytester.makepyfile(test_page=examples(name))
    outcomes = pytester.runpytest_subprocess("-p", "no:django").parseoutcomes()
    assert outcomes.keys() - {"warning", "warnings"} == {"passed"}


def test_the_readmes_example_fails_without_its_lock(pytester):
    pytester.makepyfile(test_page=examples("README.md").replace(" FOR UPDATE", ""))
    result = pytester.runpytest_subprocess("-p", "no:django")
    result.stdout.fnmatch_lines(["*Race found with 1 forced switch*", "*--publishrace-replay=v1.*"])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    assert all((ROOT / test).exists() for test in RUN_ELSEWHERE.findall(page.read_text()))
