"""A shop behind a one-minute login. The path says how a coupon is redeemed."""

import os
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

mutex = threading.Lock()


def redeem(db, way, who):
    if way == "lease":  # It is never renewed, so a frozen holder is overtaken.
        free = "left_ > 0 AND (held IS NULL OR held < now() - interval '5 minutes')"
        if not db.execute(f"UPDATE coupons SET held = now() WHERE {free}").rowcount:
            return 409
    with db.transaction() if way == "locked" else mutex if way == "mutex" else nullcontext():
        if way != "lease":
            lock = " FOR UPDATE" * (way == "locked")
            if not db.execute(f"SELECT FROM coupons WHERE left_ > 0{lock}").rowcount:
                return 409
        db.execute("UPDATE coupons SET left_ = left_ - 1")
        db.execute("INSERT INTO redemptions VALUES (%s)", [who])
    return 200


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200)

    def do_POST(self):
        way, _, who = self.path[1:].partition("/")
        if way == "die":
            print("out of memory")
            os._exit(7)
        if way == "drop":
            return
        try:
            with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
                status = self.route(db, way, who)
        except psycopg.Error:
            status = 500
        self.answer(status)

    def route(self, db, way, who):
        if way == "login":
            db.execute("INSERT INTO sessions VALUES (now() + interval '1 minute')")
            return 200
        known = db.execute("SELECT FROM sessions WHERE ends > now()").rowcount
        if not known or self.headers["Cookie"] != "sid=shopper":
            return 401
        return redeem(db, way, who) if way in ("plain", "locked", "mutex", "lease") else 404

    def answer(self, status):
        self.send_response(status)
        self.send_header("Set-Cookie", "sid=shopper")
        self.send_header("Content-Length", "0")
        self.end_headers()


# A race waits for a timer that is near.
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Shop).serve_forever(3600)
