"""An emulated engine that logs when each request came and when its first token left.

    python _token_server.py PORT LOG TTFT GAP

It is one epoll loop, so that a single core carries 25,000 chunks a second.
"""

import json
import select
import signal
import socket
import struct
import sys
import time
from collections import deque
from pathlib import Path

import httptools

SO_TIMESTAMPNS = 35
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
MODELS = b'{"object": "list", "data": [{"id": "mock", "object": "model", "root": "mock"}]}'


def event(body):
    data = b"data: %b\n\n" % (body if isinstance(body, bytes) else json.dumps(body).encode())
    return b"%x\r\n%b\r\n" % (len(data), data)


def completion(choices, **more):
    about = {"id": "cmpl-b182a4d2905863f6", "object": "text_completion", "created": 1798895554}
    return event(about | {"model": "mock", "choices": choices, **more})


TOKEN, LAST = (
    completion([{"index": 0, "text": " the", "logprobs": None, "finish_reason": reason}])
    for reason in (None, "length")
)


class Peer:
    def __init__(self, sock):
        self.sock, self.body, self.came = sock, b"", None
        self.parser = httptools.HttpRequestParser(self)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        request, self.body = json.loads(self.body or "{}"), b""
        if "max_tokens" not in request:
            status, body = (b"404 Not Found", b"") if request else (b"200 OK", MODELS)
            self.sock.sendall(
                b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
            )
            self.came = None
            return
        prompt, self.left = request["prompt"], request["max_tokens"]
        sent = len(prompt.split() if isinstance(prompt, str) else prompt)
        usage = {
            "prompt_tokens": sent,
            "completion_tokens": self.left,
            "total_tokens": sent + self.left,
        }
        self.ending = LAST + completion([], usage=usage) + event(b"[DONE]") + b"0\r\n\r\n"
        self.sock.sendall(HEAD)
        prefilling.append((self.came + ttft, self))

    def send_token(self, due):
        self.left -= 1
        before = time.time()
        self.sock.sendall(TOKEN if self.left else self.ending)
        if self.came:
            log.append((self.came, before))
            self.came = None
        if self.left:
            decoding.append((due + gap, self))


def receive(peer):
    data, ancillary, _, _ = peer.sock.recvmsg(1 << 16, 64)
    if not data:
        return False
    if peer.came is None:
        seconds, nanoseconds = (
            struct.unpack("ll", ancillary[0][2]) if ancillary else (time.time(), 0)
        )
        peer.came = seconds + nanoseconds / 1e9
    peer.parser.feed_data(data)
    return True


def serve(port):
    listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    poller, peers = select.epoll(), {}
    poller.register(listener, select.EPOLLIN)
    print("ready", flush=True)
    while True:
        for descriptor, _ in poller.poll(0.001):
            if descriptor == listener.fileno():
                sock = listener.accept()[0]
                peers[sock.fileno()] = Peer(sock)
                poller.register(sock, select.EPOLLIN)
            elif not receive(peers[descriptor]):
                peers.pop(descriptor).sock.close()
        for queue in (prefilling, decoding):
            while queue and queue[0][0] <= time.time():
                due, peer = queue.popleft()
                peer.send_token(due)


if __name__ == "__main__":
    ttft, gap = map(float, sys.argv[3:5])
    prefilling, decoding, log = deque(), deque(), []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        serve(int(sys.argv[1]))
    finally:
        Path(sys.argv[2]).write_text(json.dumps(log))
