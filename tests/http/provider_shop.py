"""A shop that takes payments. The path says how."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, Request, build_opener

import psycopg

opener = build_opener(ProxyHandler({}))


def ask(path, **headers):
    request = Request(os.environ["API_URL"] + path, b'{"order": 7}', headers)
    with opener.open(request) as reply:
        return json.load(reply)["id"]


def handle(db, way, body):
    if way in ("retry", "retry-with-key"):
        headers = {"Idempotency-Key": "order-7"} if way == "retry-with-key" else {}
        if db.execute("UPDATE orders SET charge = '' WHERE charge IS NULL").rowcount:
            try:
                ask("/charges", **headers)
            except OSError:
                ask("/charges", **headers)
    elif way == "paid":
        found = db.execute("UPDATE orders SET paid = true WHERE charge = %s", [body["payment"]])
        return 200 if found.rowcount and body["order"] == 7 else 404
    elif db.execute("UPDATE orders SET charge = '' WHERE charge IS NULL").rowcount:
        db.execute("UPDATE orders SET charge = %s", [ask(f"/{way}/card")])
    return 200


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
            status = handle(db, self.path[1:], body)
        self.answer(status)

    def answer(self, status):
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


# A race waits for a timer that is near.
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Shop).serve_forever(3600)
