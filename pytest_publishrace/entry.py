"""The pytest11 entry point.

pluggy refuses one module under two names. This stand-in takes the name "publishrace", so that
autoload, `-p publishrace` and `pytest_plugins` can be mixed freely.
"""

pytest_plugins = ["pytest_publishrace.plugin"]
