"""An S3 server on loopback that records its requests and can be made to fail."""

import logging
import threading
import time
from contextlib import contextmanager
from unittest import mock

from moto.server import DomainDispatcherApplication, create_backend_app
from s3fs import S3FileSystem
from werkzeug.serving import make_server

from planktonray.cluster.private import environment

READ_TIMEOUT = 3  # seconds
REFUSALS = {
    "denied": ("403 Forbidden", "AccessDenied"),
    "conflict": ("409 Conflict", "ConditionalRequestConflict"),
    "exists": ("412 Precondition Failed", "PreconditionFailed"),  # without AWS's Condition
}


class Server:
    def __init__(self):
        self.app = DomainDispatcherApplication(create_backend_app)
        self.requests = []
        self.fault = lambda method, path: None  # gives None, "error", "stall", "lost reply" or a refusal

    def __call__(self, environ, respond):
        method, path = environ["REQUEST_METHOD"], f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}"
        self.requests.append((method, path))
        fault = self.fault(method, path)
        if fault is None:
            return self.app(environ, respond)
        if fault == "lost reply":
            list(self.app(environ, lambda *reply: None))
        if fault == "stall":
            time.sleep(READ_TIMEOUT + 0.5)
        status, code = REFUSALS.get(fault, ("500 Internal Server Error", "InternalError"))
        respond(status, [("Content-Type", "application/xml"), ("Connection", "close")])
        return [f"<Error><Code>{code}</Code><Message>planted</Message></Error>".encode()]


@contextmanager
def s3_server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    http = make_server("127.0.0.1", 0, server, threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    with (
        mock.patch.object(S3FileSystem, "read_timeout", READ_TIMEOUT),
        environment(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{http.port}",
            AWS_ACCESS_KEY_ID="testing",
            AWS_SECRET_ACCESS_KEY="a-secret-for-tests",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        ),
    ):
        yield server
    http.shutdown()
