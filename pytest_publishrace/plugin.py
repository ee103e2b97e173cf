"""The pytest plugin. Nothing it loads imports a heavy library until a fixture is used."""

pytest_plugins = [
    "pytest_publishrace.hooks.postgres",
    "pytest_publishrace.hooks.race",
    "pytest_publishrace.hooks.mail",
    "pytest_publishrace.hooks.contract",
    "pytest_publishrace.hooks.django",
]
