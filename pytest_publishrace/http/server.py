"""HTTP on loopback: a thread for each connection, which sleeps until a request comes."""

import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

import h11
import httpx

from pytest_publishrace.engine.calls import Dropped
from pytest_publishrace.http.messages import raw_body

Answer = Callable[[httpx.Request, int | None, float | None], httpx.Response]
"""(request, the caller's port, how long it will wait)"""
_FRAMING = (b"content-length", b"transfer-encoding")


class Server:
    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._clients: set[socket.socket] = set()
        self._closing = False
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = Thread(target=self._accept, name="publishrace-http", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._closing = True
        # Closing a listener does not wake accept() on every system; a caller does.
        with socket.create_connection(self._listener.getsockname()):
            self._acceptor.join()
        self._listener.close()
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self._closing:
            client, (_, port) = self._listener.accept()
            self._clients.add(client)
            name = "publishrace-http-call"
            Thread(target=self._serve, args=(client, port), name=name, daemon=True).start()

    def _serve(self, client: socket.socket, port: int) -> None:
        http = h11.Connection(h11.SERVER)
        with client, suppress(OSError, Dropped, h11.RemoteProtocolError, httpx.InvalidURL):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while request := _receive(client, http, self.url):
                reply = self._answer(request, port, None)
                is_empty = request.method == "HEAD" or reply.status_code in (204, 304)
                content = b"" if is_empty else raw_body(reply)
                headers = [pair for pair in reply.headers.raw if pair[0].lower() not in _FRAMING]
                headers.append((b"content-length", b"%d" % len(content)))
                head = h11.Response(
                    status_code=reply.status_code, headers=headers, reason=reply.reason_phrase
                )
                events = (head, h11.Data(data=content), h11.EndOfMessage())
                client.sendall(b"".join(http.send(event) or b"" for event in events))
                if http.our_state is not h11.DONE:
                    break
                http.start_next_cycle()
        self._clients.discard(client)


def _receive(client: socket.socket, http: h11.Connection, origin: str) -> httpx.Request | None:
    head, body = None, bytearray()
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            if http.they_are_waiting_for_100_continue:
                client.sendall(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            http.receive_data(client.recv(65536))
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage) and head:
            target = head.target.decode()
            url = f"{origin}/{target.lstrip('/')}" if target.startswith("/") else target
            stream = httpx.ByteStream(bytes(body))
            request = httpx.Request(head.method.decode(), url, headers=head.headers, stream=stream)
            request.read()
            return request
        else:
            return None
