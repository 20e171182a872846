"""Scripted models, in process and behind a real HTTP server on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from unteach.core.chat import Reply, openai_messages


class Scripted:
    def __init__(self, script):
        self.script, self.batches = script, []

    def reply(self, prompts, sampling):
        self.batches.append(list(prompts))
        made = [self.script(prompt) for prompt in prompts]
        return [each if isinstance(each, Reply) else Reply(message=each) for each in made]


def completion(message, finish_reason="stop"):
    choice = {"index": 0, "message": openai_messages([message])[0], "finish_reason": finish_reason}
    return 200, {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


@contextmanager
def serve(respond):
    """`respond(body, headers)` gives a status and a JSON body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = respond(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers)
            payload = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(payload)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client that timed out has hung up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(ready, process, seconds=120):
    pause = threading.Event()
    for _ in range(seconds * 50):
        assert process.poll() is None, "the process ended early"
        if ready():
            return
        pause.wait(0.02)
    raise AssertionError("the process never got there")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
