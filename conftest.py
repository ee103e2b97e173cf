import os

pytest_plugins = ["pytester"]

# pytester moves HOME, and each of its runs would make a new cluster.
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
