"""An OpenAI-compatible server on loopback that follows a script."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(finish="stop", prompt_tokens=10, **message):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 3}}


@contextlib.contextmanager
def serving(script):
    """`script(body)` gives a status and a reply. The server has its `url`, `bodies`, `keys` and last `headers`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.bodies.append(body)
            server.keys.append(self.headers["Authorization"])
            server.headers = dict(self.headers)
            found = self.path == "/v1/chat/completions"
            status, reply = script(body) if found else (404, f"Cannot POST {self.path}")
            data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.bodies, server.keys = f"http://127.0.0.1:{server.server_port}/v1", [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
