"""The commands, as real processes on loopback."""

import os
import socket
import ssl
import subprocess
import sys
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest
from flwr.proto.control_pb2 import (
    GetAuthTokensRequest,
    GetLoginDetailsRequest,
    RefreshAuthTokensRequest,
    RegisterNodeRequest,
)
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.error import FlowerError
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError, ObjectUnavailableError
from flwr.superlink.grid import http_grid

import cotd
from cotd.cli import main
from cotd.federated.control_authentication import TokenInterceptor, derive_token
from cotd.federated.credentials import Credentials, write_credentials
from cotd.federated.processes import FlowerProcess, find_free_port
from cotd.federated.superlink import limit_download_time, start_superlink

PUBLIC_PATHS = {"/health", "/v1/control/get-login-details", "/v1/control/get-auth-tokens"}
# Flower sleeps for 0.5 to 3 s at several points of each message, which would take minutes in all.
SHORTER_SLEEP = """\
import time
from flwr.supercore.inflatable.inflatable_utils import pull_objects
pull_objects.__kwdefaults__["initial_backoff"] = 0.05
sleep = time.sleep
time.sleep = lambda seconds: sleep(0.1 if seconds in (0.5, 3) else seconds)
"""


@pytest.fixture
def start_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sitecustomize.py").write_text(SHORTER_SLEEP)
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    processes = []

    def start_process(line):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, "-m", "cotd", "federate", *line.split()]
        environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
        processes.append(subprocess.Popen(command, env=environment, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


def write_site(name, seed):
    rng = np.random.default_rng(seed)
    levels = rng.normal(size=40)
    values = (levels[:, None] + 0.3 * rng.normal(size=(40, 12))).ravel()
    columns = {"id": np.arange(40).repeat(12), "hour": np.tile(np.arange(12), 40), "pulse": values}
    pd.DataFrame(columns | {"outcome": (levels > 0).repeat(12)}).to_csv(f"{name}.csv", index=False)
    return f"{name}.csv --id id --time hour --label outcome"


def test_two_sites_fit_a_model_over_tls(start_command, tmp_path):
    port = find_free_port()
    main(f"federate init north south --address 127.0.0.1:{port} -o keys".split())
    (tmp_path / "quick.toml").write_text("[model.settings]\nsteps = 2\nshifts = false\n")
    coordinator = start_command(
        "coordinate keys/coordinator -o model --rounds 1 --config quick.toml --timeout 300"
    )
    sites = [
        start_command(f"join keys/{name} {write_site(name, seed)} --timeout 300")
        for seed, name in enumerate(["north", "south"])
    ]
    assert "Waiting for 'north', 'south'" in coordinator.stdout.readline()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        context = ssl.create_default_context(cafile="keys/north/ca.pem")
        context.wrap_socket(connection, server_hostname="127.0.0.1").close()
    assert "Fitted a CoTDClassifier" in coordinator.communicate(timeout=600)[0]
    assert all("The fit is complete" in site.communicate(timeout=60)[0] for site in sites)
    assert not (tmp_path / "model.checkpoint").exists()
    write_site("new", 5)
    model = cotd.load("model")
    assert model.score(cotd.read("new.csv", like=model, label="outcome")) > 0.8


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    write_credentials(directory, ["north", "south"], f"127.0.0.1:{find_free_port()}")
    return Credentials.load(directory / "coordinator", is_coordinator=True)


@pytest.fixture(scope="module")
def link(credentials):
    with start_superlink(credentials) as link:
        link.wait_until_listening()
        yield link


def test_a_site_with_an_unregistered_key_is_not_admitted(link, credentials, tmp_path):
    write_credentials(tmp_path, ["north", "south"], link.address)
    arguments = ["--superlink", link.address]
    arguments += ["--root-certificates", credentials.directory / "ca.pem"]
    arguments += ["--auth-supernode-private-key", tmp_path / "north/private.key"]
    with FlowerProcess("supernode", arguments, "127.0.0.1", find_free_port()) as node:
        assert node.process.wait(120) != 0
        assert "Failed to initialize the connection" in node.read_log_tail()


@pytest.mark.parametrize("headers", [{}, {"Authorization": f"Bearer {derive_token(b'other')}"}])
def test_every_route_requires_authentication(link, headers):
    context = ssl.create_default_context(cadata=link.authority.decode())
    headers = headers | {"Content-Type": "application/protobuf"}
    with httpx.Client(base_url=f"https://{link.address}", verify=context) as client:
        paths = client.get("/openapi.json").json()["paths"]
        statuses = {path: client.post(path, headers=headers).status_code for path in paths}
    assert {"/v1/control/start-run", "/v1/control/stop-run", "/v1/control/register-node"} < {*paths}
    assert {path for path, status in statuses.items() if status != 401} == PUBLIC_PATHS


def test_only_the_coordinator_registers_a_site(link, credentials):
    request = RegisterNodeRequest(public_key=credentials.public_keys["north"].encode())
    with link.open_client(ControlHttpClient, TokenInterceptor(derive_token(b"other"))) as client:
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            client.RegisterNode(request)
        assert not client.GetLoginDetails(GetLoginDetailsRequest()).device_code
        with pytest.raises(FlowerError, match="without account authentication"):
            client.GetAuthTokens(GetAuthTokensRequest())
        with pytest.raises(FlowerError, match="Authentication failed"):
            client.RefreshAuthTokens(RefreshAuthTokensRequest(refresh_token="other"))
    with link.open_client(ControlHttpClient, TokenInterceptor(derive_token(link.secret))) as client:
        assert client.RegisterNode(request).node_id


def test_an_incomplete_upload_does_not_outlast_the_timeout(monkeypatch):
    def raise_unavailable(object_id):
        raise ObjectUnavailableError(object_id)

    monkeypatch.setattr(http_grid, "pull_objects", http_grid.pull_objects)
    limit_download_time(SimpleNamespace(timeout=0))
    with pytest.raises(ObjectPullError):
        http_grid.pull_objects(object_ids=["reply"], pull_object_fn=raise_unavailable)
