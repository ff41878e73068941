"""A real S3 server on loopback."""

import contextlib
import urllib.request

from moto.server import ThreadedMotoServer

from nodes import free_port


class S3Server:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()
        urllib.request.urlopen(urllib.request.Request(f"{self.url}/bucket", method="PUT")).close()

    def start(self):
        self._server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self._server.start()

    def stop(self):
        self._server.stop()

    @contextlib.contextmanager
    def stopped(self):
        """Its objects outlive it, as they belong to this process."""
        self.stop()
        yield
        self.start()
