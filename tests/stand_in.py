"""An OpenAI-compatible server on loopback, whose model answers at random within the schema."""

import contextlib
import http.server
import json
import random
import threading
import time

MARKUP = '=1+1 <img src=x onerror="document.title=1"></script><b>spy</b>'
FAULTS = ["429", "500", "cut", "malformed", "illegal", "garbage", "dropped"]


def answer(schema, rng):
    match schema["type"]:
        case "object":
            return {key: answer(inner, rng) for key, inner in schema["properties"].items()}
        case "array":
            return [answer(schema["items"], rng)]
        case "boolean":
            return rng.random() < 0.7
    return rng.choice(schema.get("enum", [MARKUP]))


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        """Like many, it lists no models. The client would wait and ask again after a 501."""
        self.send_error(404)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        with server.lock:
            server.requests.append(request := json.loads(body))
            server.keys.add(key := self.headers["Authorization"])
            fault = server.fault(len(server.requests))
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        time.sleep(0.005)
        reply = answer(request["response_format"]["json_schema"]["schema"], random.Random(body))
        if fault == "illegal" and "plan" in reply:
            reply["plan"]["Agent[0.5, 0.5]"] = "move(box_pink, square[9.5, 9.5])"
        content = {"cut": json.dumps(reply)[:25], "malformed": "[1]"}.get(fault, json.dumps(reply))
        status, answered = 200, {"choices": [{"message": {"content": content}}]}
        if fault.isdigit():
            status, answered = int(fault), {"error": {"message": f"No: {key}"}}
        status, answered = server.rewrite(request, content) or (status, answered)
        data = json.dumps(answered).encode()
        with server.lock:
            server.busy -= 1
        if fault != "dropped":
            self.send_response(status)
            self.send_header("Retry-After", server.retry_after)
            self.end_headers()
            self.wfile.write(b"<html>" if fault == "garbage" else data)


@contextlib.contextmanager
def stand_in():
    """Set its `fault` to a function from a request's number to one of `FAULTS`, a status or "".

    Its `rewrite` can give a status and a body for a request and the content that it would get.
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(requests=[], keys=set(), busy=0, most_busy=0, fault=lambda _: "")
        server.rewrite, server.retry_after = lambda *_: None, "0"
        server.lock, server.url = threading.Lock(), f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
