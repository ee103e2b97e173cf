"""A small valid configuration, for tests to change."""

import json
from pathlib import Path

PARROT = str(Path(__file__).with_name("parrot.py"))
ENV = {"PORT": "{port}", "DATABASE_URL": "{database_url}", "BUILDER": "{orchestrator_url}"}
PUBLISH = {"request": "POST /publish", "accepted": {"status": 200}}
STATUS = {
    "request": "GET /status",
    "building": {"body.state": "building"},
    "live": {"body.live": True},
    "error": "body.error",
    "deployment_id": "body.id",
}
TABLE = {
    "migrate": {"sql": "CREATE TABLE notes (id serial, body text, at bigint)"},
    "start": ["{python}", PARROT],
    "ready": "/",
    "env": ENV,
    "publish": PUBLISH,
    "status": STATUS,
}
SHOP = {
    "migrate": {
        "sql": """CREATE TABLE coupons (code text, left_ int, held timestamptz);
            CREATE TABLE redemptions (who text); CREATE TABLE sessions (ends timestamptz)"""
    },
    "start": ["{python}", str(Path(__file__).with_name("shop.py"))],
    "env": {"PORT": "{port}", "DATABASE_URL": "{database_url}"},
    "setup": {"request": "POST /login"},
    "publish": None,
    "status": None,
}
"""Changes for a service that publishes nothing."""


def write(folder, **changes):
    """None removes a key."""
    path = folder / "publishrace.toml"
    lines = ["[tool.publishrace]", *_pairs({**TABLE, **changes})]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def _pairs(table):
    return [f'"{key}" = {_toml(value)}' for key, value in table.items() if value is not None]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)
