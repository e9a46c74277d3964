"""Running Flower's SuperLink or SuperNode beside this process.

Both run with `--isolation process`, in which another process claims their tasks. That is this one,
which runs the installed apps. So no code that arrives over the network is executed, and a site
reads its data once instead of once for each message.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import (
    RuntimeTokenHttpInterceptor,
    RuntimeVersionHttpInterceptor,
    SuperExecAuthHttpInterceptor,
)
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from cotd.errors import FitError
from cotd.federated.credentials import LOOPBACK

START_SECONDS, STOP_SECONDS, POLL_SECONDS = 120, 5, 0.2
ENTRY_POINTS = {
    "superlink": "cotd.federated.control_authentication:run_superlink",
    "supernode": "flwr.supernode.cli:flower_supernode",
}
# Flower's monitor stops the process if this one is killed. Without the forced exit, the thread of a
# SuperNode's local server would outlive its connection to the SuperLink.
LAUNCHER = """\
import os, pkgutil, traceback
from flwr.supercore.app_utils import start_parent_process_monitor
start_parent_process_monitor({parent_id})
try:
    pkgutil.resolve_name({entry_point!r})()
except Exception:
    traceback.print_exc()
finally:
    os._exit(1)
"""


def find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


class FlowerProcess(ExitStack):
    """A started `program`, which is stopped on leaving the `with` block.

    Args:
        program: "superlink" or "supernode".
        arguments: Its arguments, apart from the address.
        bind_host: The interface that it listens on.
        port: The port that it listens on.
        authority: The certificate that verifies it, or None without TLS.
    """

    def __init__(
        self,
        program: str,
        arguments: list[object],
        bind_host: str,
        port: int,
        authority: bytes | None = None,
    ) -> None:
        super().__init__()
        socket.create_server((bind_host, port)).close()  # raises if the port is in use
        self.program, self.authority, self.secret = program, authority, secrets.token_bytes(32)
        self.host, self.port = LOOPBACK if bind_host == "0.0.0.0" else bind_host, port
        self.address = f"{self.host}:{port}"
        directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (secret_path := directory / "secret").write_bytes(self.secret)
        self.log_path = directory / "log"
        arguments = [*arguments, "--host", bind_host, "--port", port, "--isolation", "process"]
        arguments += ["--superexec-auth-secret-file", secret_path]
        launcher = LAUNCHER.format(entry_point=ENTRY_POINTS[program], parent_id=os.getpid())
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", launcher, *map(str, arguments)],
                stdout=log,
                stderr=log,
                env=os.environ | {"FLWR_HOME": str(directory)},
            )
        self.callback(self._stop_process)

    def _stop_process(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def read_log_tail(self) -> str:
        lines = self.log_path.read_text(errors="replace").splitlines()
        return " ".join([line for line in lines if line and not line.startswith("INFO")][-5:])

    def wait_until_listening(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return socket.create_connection((self.host, self.port), START_SECONDS).close()
            except ConnectionError:
                time.sleep(POLL_SECONDS)
        raise FitError(f"Flower's {self.program} did not start: {self.read_log_tail()}")

    def open_client[Client: ProtobufClient](
        self, client_type: type[Client], interceptor: ProtobufClientInterceptor
    ) -> closing[Client]:
        """Connect to one of the program's APIs. `interceptor` authenticates the requests."""
        interceptors = [RuntimeVersionHttpInterceptor(component_name="cotd"), interceptor]
        is_insecure = self.authority is None
        return closing(
            client_type.from_server_address(self.address, is_insecure, self.authority, interceptors)
        )

    def iterate_tasks(self, task_type: str) -> Iterator[tuple[int, str] | None]:
        """Yield the run id and the token of each task, and None while there is none."""
        signer = SuperExecAuthHttpInterceptor(
            master_secret=self.secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
        )
        with self.open_client(RuntimeHttpClient, signer) as client:
            while True:
                response = client.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type]))
                yield (response.task.run_id, response.token) if response.token else None
                time.sleep(POLL_SECONDS)

    @contextmanager
    def open_task(self, token: str) -> Iterator[RuntimeHttpClient]:
        """Yield a client for the task, and send the heartbeats that keep it alive."""
        with self.open_client(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token)) as client:
            heartbeats = HeartbeatSender(make_task_heartbeat_fn_http(client))
            heartbeats.start()
            try:
                yield client
            finally:
                if heartbeats.is_running:
                    heartbeats.stop()
