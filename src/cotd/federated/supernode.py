"""A site's runtime: a SuperNode that verifies the coordinator, and signs with the site's key."""

import time
from collections.abc import Iterator
from contextlib import suppress

import httpx
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.common.constant import SubStatus
from flwr.supercore.constant import TaskType
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from cotd.errors import FitError
from cotd.federated.client_app import build_client_app
from cotd.federated.credentials import AUTHORITY, KEY, LOOPBACK, Credentials
from cotd.federated.processes import FlowerProcess, find_free_port
from cotd.federated.site import Site

FINISH_SECONDS = 5.0  # for the SuperNode to forward the last reply


def _handle_messages(node: FlowerProcess, app: ClientApp) -> Iterator[Message | None]:
    """Yield each message once it is answered, and None while idle, until the SuperNode exits."""
    with suppress(httpx.HTTPError):
        for task in node.iterate_tasks(TaskType.CLIENT_APP):
            message = None
            if task:
                with node.open_task(task[1]) as client:
                    message, context, *_ = pull_task_input(client)
                    push_message(client, app(message, context), context)
                    push_task_output(client, context, SubStatus.COMPLETED, "")
            yield message


def serve_site(site: Site, credentials: Credentials, timeout: float) -> None:
    """Answer the coordinator until it finishes, or until `timeout` seconds pass without a message.

    A SuperNode exits if the SuperLink does not know it, as after a restart, so it is started again.
    """
    app, address = build_client_app(site), f"{credentials.host}:{credentials.port}"
    arguments: list[object] = ["--superlink", address]
    arguments += ["--root-certificates", credentials.directory / AUTHORITY]
    arguments += ["--auth-supernode-private-key", credentials.directory / KEY]
    deadline, log_tail = time.monotonic() + timeout, ""
    while time.monotonic() < deadline:
        with FlowerProcess("supernode", arguments, LOOPBACK, find_free_port()) as node:
            node.wait_until_listening()
            for message in _handle_messages(node, app):
                if message and message.metadata.message_type == "query.finish":
                    return time.sleep(FINISH_SECONDS)
                if message:
                    deadline = time.monotonic() + timeout
                elif time.monotonic() > deadline:
                    break
            log_tail = node.read_log_tail() or log_tail
    problem = f"no message from the coordinator at {address} within the timeout of {timeout:g} s"
    raise FitError(f"{problem}. Flower's log ends: {log_tail}")
