"""A server on a real socket that says exactly what a test tells it to."""

import json
import socketserver
import threading
from contextlib import contextmanager, suppress

from seatrial.measure.load.endpoint import Endpoint

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(text=None, finish=None, **more):
    body = {"choices": [{"text": text, "finish_reason": finish}], **more}
    return b"data: %b\n\n" % json.dumps(body, ensure_ascii=False).encode()


def reply(*events):
    return HEAD + b"".join(map(chunk, events)) + END


@contextmanager
def scripted(answer, tls=None):
    """`answer(sock, headers, body)` is called for each request, and returns False to hang up."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError):
                while self.rfile.readline():
                    lines = iter(lambda: self.rfile.readline().decode().strip(), "")
                    headers = dict(line.split(": ", 1) for line in lines)
                    body = self.rfile.read(int(headers.get("Content-Length", 0)))
                    if answer(self.connection, headers, body) is False:
                        return

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Endpoint(*server.server_address)
        finally:
            server.shutdown()
