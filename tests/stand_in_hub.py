"""A stand-in for the Hugging Face hub, on loopback."""

import contextlib
import hashlib
import http.server
import json
import threading
from urllib.parse import unquote, urlparse

from support import user_environment


@contextlib.contextmanager
def hub(folder):
    """The part of Hugging Face's API that a download uses, serving one dataset."""
    commit = "0" * 40
    contents = {
        str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def do_HEAD(self):
            path = unquote(urlparse(self.path).path)
            if "/resolve/" in path:
                body = contents.get(path.split("/", 6)[6])
            elif "/tree/" in path:
                body = json.dumps(
                    [
                        {
                            "type": "file",
                            "path": name,
                            "size": len(data),
                            "oid": hashlib.sha1(data).hexdigest(),
                        }
                        for name, data in contents.items()
                    ]
                ).encode()
            else:
                siblings = [{"rfilename": name} for name in contents]
                body = json.dumps(
                    {"id": "lab/agents", "sha": commit, "siblings": siblings}
                ).encode()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
            self.send_header("Content-Length", len(body or b""))
            self.end_headers()
            return body or b""

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def environment_for(endpoint, cache):
    kept = {k: v for k, v in user_environment().items() if not k.startswith("HF_")}
    return kept | {"HF_ENDPOINT": endpoint, "HF_HOME": str(cache), "HF_HUB_DISABLE_TELEMETRY": "1"}
