"""A real S3 server on loopback, which allows only what credentials limited to prefixes do."""

import contextlib
import re
import threading
import urllib.request

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from nodes import free_port


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class S3Server:
    def __init__(self):
        self.port, self._moto = free_port(), DomainDispatcherApplication(create_backend_app)
        self.url, self.signers, self._limited = f"http://127.0.0.1:{self.port}", set(), False
        self.requests = []
        self.start()
        urllib.request.urlopen(urllib.request.Request(f"{self.url}/bucket", method="PUT")).close()
        self._limited = True

    def _serve(self, environ, respond):
        request = Request(environ, shallow=True)
        self.requests.append((request.method, request.path))
        signature = request.headers.get("Authorization", "")
        self.signers.update(re.findall(r"Credential=(\w+)/\d+/([\w-]+)", signature))
        if self._limited and "/" not in request.path.strip("/") and not request.args.get("prefix"):
            refusal = "<Error><Code>AccessDenied</Code><Message>Not the bucket</Message></Error>"
            return Response(refusal, 403)(environ, respond)
        return self._moto(environ, respond)

    def start(self):
        self._server = make_server("127.0.0.1", self.port, self._serve, True, request_handler=Quiet)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @contextlib.contextmanager
    def stopped(self):
        """Its objects outlive it, as they belong to this process."""
        self.stop()
        yield
        self.start()
