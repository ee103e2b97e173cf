"""One reader for the command line, the environment and each kind of configuration file."""

import pytest

from pytest_publishrace import options

native = pytest.mark.skipif(pytest.version_tuple < (9,), reason="typed tables came with pytest 9")
TABLES = [("pyproject.toml", "[tool.pytest]"), ("pytest.toml", "[pytest]")]


@native
@pytest.mark.parametrize(("file", "header"), TABLES)
@pytest.mark.parametrize("budget", ["1_500", '"1500"'])
def test_native_types(pytester, file, header, budget):
    lines = [header, f"publishrace_budget = {budget}", 'publishrace_conf = ["jit = on", "a.b = 1"]']
    (pytester.path / file).write_text("\r\n".join(lines))
    config = pytester.parseconfigure()
    assert options.number("budget", config, 1, 2000) == 1500
    assert options.read("conf", config).text == "jit = on\na.b = 1"
    assert options.read("budget", pytester.parseconfig("-o", "publishrace_budget=7")).text == "7"


@native
@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("publishrace_html = true", "publishrace_html takes text, a number or a list"),
        ("publishrace_conf = {jit = 'on'}", "publishrace_conf takes text, a number or a list"),
        ("publishrace_budget = 1.5", "--publishrace-budget must be a number from 1"),
        ("publishrace_publishers = 0", "--publishrace-publishers must be a number from 2"),
    ],
)
def test_a_wrong_native_value_is_a_usage_error(pytester, line, complaint):
    pytester.makepyprojecttoml(f"[tool.pytest]\n{line}")
    result = pytester.runpytest()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert complaint in result.stderr.str()


def test_the_option_beats_the_variable_which_beats_the_file(pytester, monkeypatch):
    pytester.makeini("[pytest]\npublishrace_html = file.html")
    below = pytester.mkdir("below")
    monkeypatch.chdir(below)

    def page(*arguments):
        return options.read("html", pytester.parseconfig(*arguments))

    monkeypatch.setenv("PUBLISHRACE_HTML", " ")
    assert page().path == pytester.path / "file.html"
    monkeypatch.setenv("PUBLISHRACE_HTML", "variable.html\r")
    assert page().path == below / "variable.html"
    assert page("--publishrace-html=typed.html").path == below / "typed.html"
    assert not page("--publishrace-html=").text
