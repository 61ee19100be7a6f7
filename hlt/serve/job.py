"""The `serve` job: answer requests until a signal comes, and then leave the counts."""

import contextlib
import dataclasses
import os
import socket
from typing import Any

import uvicorn
from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.errors import UserError
from hlt.reading.conventions import survey
from hlt.runtime import hosts
from hlt.serve.app import Service
from hlt.serve.settings import KEY_VARIABLE, LOOPBACK, ServeJob
from hlt.serve.workers import Workers

FREE_KEYS = tuple(field.name for field in dataclasses.fields(ServeJob))  # A server resumes nothing.


class Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: Any) -> None:
        """A second signal ends the wait for answers. uvicorn's own would kill the job before its report."""
        self.force_exit, self.should_exit = self.should_exit, True


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    key, model = os.environ.get(KEY_VARIABLE, "").strip(), config.model
    if config.host != LOOPBACK and not key:
        raise UserError(f"Any host but {LOOPBACK} needs a key. Put one in ${KEY_VARIABLE}.")
    if not hosts.is_alone():
        raise UserError("serve runs on one host. Unset HLT_COORDINATOR and HLT_CLUSTER.")
    survey((), config.failure_patterns)  # A bad pattern is refused now, and not at every request.
    # The port comes first, so that one which is taken is known before the weights are read.
    with (
        _listen(config.host, config.port) as listener,
        contextlib.closing(Workers(common.open_policy(config), model)) as workers,
    ):
        service = Service(config, workers, key)
        host = f"[{config.host}]" if ":" in config.host else config.host
        console.log(
            f"Serving {model.source} at http://{host}:{listener.getsockname()[1]}/v1. Ctrl-C stops it."
        )
        options = uvicorn.Config(service.app, lifespan="off", ws="none", log_level="warning")
        options.timeout_graceful_shutdown = model.timeout
        Server(options).run([listener])
    return dict(service.counts)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UserError(f"Cannot listen: {error.strerror}. Choose another host or port.") from None
    # Without this, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
