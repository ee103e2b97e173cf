"""A server that says what it was sent. `?status=` and `?body=` choose the reply."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Parrot(BaseHTTPRequestHandler):
    def answer(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        heard = {"path": self.path, "headers": dict(self.headers), "sent": sent}
        heard["port"] = self.server.server_port
        print(heard)
        if self.path == "/die":
            os._exit(3)
        self.send_response(int(query.get("status", 200)))
        self.send_header("Location", "/projects/41")
        self.send_header("Set-Cookie", f"sid={query.get('sid', 'cookie-value')}; Secure")
        self.end_headers()
        self.wfile.write(query.get("body", json.dumps({**heard, "id": 7})).encode())

    do_GET = do_POST = answer


print("settings:", os.environ["DATABASE_URL"], os.environ.get("PAYMENT_SECRET"))
print("inherited:", os.environ.get("PGSSLMODE"))
# A race waits for a timer that is near.
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Parrot).serve_forever(3600)
