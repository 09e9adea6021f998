"""A loopback server that stands in for exporters and BMCs."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

DCGM = """\
DCGM_FI_DEV_GPU_UTIL{gpu="0"} 50
DCGM_FI_DEV_FB_USED{gpu="0"} 1024
DCGM_FI_DEV_GPU_TEMP{gpu="0"} 60
DCGM_FI_DEV_POWER_USAGE{gpu="0"} 300
DCGM_FI_DEV_POWER_USAGE{gpu="1"} 200
DCGM_FI_PROF_PCIE_RX_BYTES{gpu="0"} 7
DCGM_FI_PROF_PCIE_TX_BYTES{gpu="0"} 8
"""


@contextmanager
def serving(pages):
    """Each page is a function that gives its text. Any other path is redirected."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            text = pages[self.path]() if self.path in pages else ""
            self.send_response(200 if text else 302)
            self.send_header("Location", next(iter(pages)))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
