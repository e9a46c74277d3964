"""The coordinator's runtime: a SuperLink with TLS, which admits only the registered sites."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto.control_pb2 import RegisterNodeRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable.inflatable_utils import pull_objects
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid, http_grid

from cotd.errors import FitError, format_list
from cotd.federated.aggregation import Federation
from cotd.federated.control_authentication import TokenInterceptor, derive_token
from cotd.federated.credentials import AUTHORITY, CERTIFICATE, KEY, Credentials
from cotd.federated.processes import POLL_SECONDS, FlowerProcess

# Every run needs a bundle. This one has no code, and the apps that it names are never loaded.
APP_MANIFEST = b"""\
[project]
name = "cotd"
version = "1.0.0"
[tool.flwr.app]
publisher = "cotd"
components = { serverapp = "cotd:server", clientapp = "cotd:client" }
"""


def start_superlink(credentials: Credentials, all_interfaces: bool = False) -> FlowerProcess:
    directory, authority = credentials.directory, (credentials.directory / AUTHORITY).read_bytes()
    arguments: list[object] = ["--enable-supernode-auth"]
    arguments += ["--ssl-ca-certfile", directory / AUTHORITY]
    arguments += ["--ssl-certfile", directory / CERTIFICATE, "--ssl-keyfile", directory / KEY]
    bind_host = "0.0.0.0" if all_interfaces else credentials.host
    return FlowerProcess("superlink", arguments, bind_host, credentials.port, authority)


def _start_run(link: FlowerProcess, credentials: Credentials) -> tuple[int, dict[int, str]]:
    """Register the sites. Return the run's id, and each site's name by its node id."""
    with link.open_client(ControlHttpClient, TokenInterceptor(derive_token(link.secret))) as client:
        names = {
            client.RegisterNode(RegisterNodeRequest(public_key=key.encode())).node_id: name
            for name, key in credentials.public_keys.items()
        }
        content = build_fab_from_files({"pyproject.toml": APP_MANIFEST})[0]
        bundle = Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
        return client.StartRun(StartRunRequest(fab=bundle)).run_id, names


def limit_download_time(federation: Federation) -> None:
    """Apply the timeout to a reply whose site died while uploading it.

    `HttpGrid` would wait two hours for the rest, and has no parameter for that.
    """

    def download_with_timeout(*args: Any, **kwargs: Any) -> dict[str, bytes]:
        return pull_objects(*args, **kwargs, max_time=federation.timeout)

    vars(http_grid)["pull_objects"] = download_with_timeout


def _wait_for_sites(federation: Federation) -> None:
    names, deadline = federation.names, time.monotonic() + federation.timeout
    federation.report(f"Waiting for {format_list(names.values())}")
    while absent := names.keys() - set(federation.grid.get_node_ids()):
        if time.monotonic() > deadline:
            sites = format_list(sorted(names[node_id] for node_id in absent))
            raise FitError(f"{sites} did not join within the timeout of {federation.timeout:g} s")
        time.sleep(POLL_SECONDS)


@contextmanager
def open_federation(
    credentials: Credentials, timeout: float, all_interfaces: bool = False
) -> Iterator[Federation]:
    """Yield once every site has joined. Leaving without an error tells the sites to stop."""
    with start_superlink(credentials, all_interfaces) as link:
        link.wait_until_listening()
        try:
            run_id, names = _start_run(link, credentials)
            tasks = filter(None, link.iterate_tasks(TaskType.SERVER_APP))
            token = next(token for task_run_id, token in tasks if task_run_id == run_id)
            grid = HttpGrid(link.address, root_certificates=link.authority, token=token)
            grid._retry_invoker.max_tries = 3  # by default it waits for a dead SuperLink forever
            with link.open_task(token) as client, closing(grid):
                task = client.PullTaskInput(PullTaskInputRequest())
                TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, run_id
                TaskIdentity.node_id = task.context.node_id
                grid.set_run(run_from_proto(task.run))
                federation = Federation(grid, context_from_proto(task.context), names, timeout)
                limit_download_time(federation)
                _wait_for_sites(federation)
                yield federation
                federation.dismiss_sites()
        except httpx.HTTPError as error:
            raise FitError(f"Flower's superlink failed ({error}): {link.read_log_tail()}") from None
