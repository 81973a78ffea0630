"""Entries a second to a webhook that takes 200 ms over each, one at a time and 32 at once."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from brokers import rate
from harness import spread


class Slow(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.2)
        self.send_response_only(204)
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Slow)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for concurrency, events in ((1, 30), (32, 2000)):
        sink = f"type = 'webhook'\nurl = 'http://127.0.0.1:{server.server_port}'\nconcurrency = {concurrency}"
        print(f"concurrency {concurrency}: {spread([rate(sink, events) for _ in range(3)], 1)} entries/s")
