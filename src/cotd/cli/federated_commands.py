"""The commands that fit one model across sites."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import cotd
from cotd.cli.flags import MODEL, READ, DataPaths, ModelFlags, Output, ReadFlags, Switch
from cotd.cli.printing import show_positive_class
from cotd.errors import import_extra

KeyDirectory = Annotated[Path, Parameter(help="This party's directory from `federate init`.")]
federate = App(
    name="federate", help="Fit one model across sites, whose records stay where they are."
)


def _import_flower() -> None:
    import_module("cotd.federated")  # first, since it turns off Flower's telemetry
    import_extra("flwr", "federated")


@federate.command(name="init", sort_key=0)
def run_init(sites: list[str], /, *, address: str, output: Output) -> None:
    """Write the certificates and keys: a directory for the coordinator, and one for each site.

    Args:
        sites: A name for each site.
        address: HOST:PORT, at which the sites will reach the coordinator.
        output: A new directory.
    """
    _import_flower()
    from cotd.federated.credentials import write_credentials

    write_credentials(output, sites, address)
    print(f"Wrote the keys in {output}. Give each site its own directory, by a private channel")


@federate.command(name="join", sort_key=1)
def run_join(
    keys: KeyDirectory,
    data: DataPaths,
    /,
    *,
    task: Literal["classification", "regression"] | None = None,
    timeout: float = 3600,
    reading: ReadFlags = READ,
) -> None:
    """Take part with this site's records, until the fit is complete.

    Args:
        task: By default it is inferred from the labels.
        timeout: The seconds to wait for each message of the coordinator.
    """
    _import_flower()
    from cotd.federated.credentials import KEY, Credentials
    from cotd.federated.site import Site
    from cotd.federated.supernode import serve_site

    credentials = Credentials.load(keys, is_coordinator=False)
    device = reading.load_config().model.settings.device
    site = Site(reading.read(data), task, (keys / KEY).read_bytes(), device)
    print(f"Joining as {credentials.name!r} with {site.records!r}", flush=True)
    serve_site(site, credentials, timeout)
    print("The fit is complete")


@federate.command(name="coordinate", sort_key=2)
def run_coordinate(
    keys: KeyDirectory,
    /,
    *,
    output: Output,
    rounds: int = 5,
    timeout: float = 1800,
    resume: Switch = False,
    all_interfaces: Switch = False,
    config: Path | None = None,
    model: ModelFlags = MODEL,
) -> None:
    """Wait for the sites, fit the model from their secure sums, and save it.

    Args:
        output: The directory to save the model in.
        rounds: How many times the sites' parameters are averaged in training.
        timeout: The seconds to wait for the sites to join, and for each reply.
        resume: Resume from OUTPUT.checkpoint, which an interrupted fit leaves behind.
        all_interfaces: Listen on every interface, and not only on that of the address.
        config: A TOML file of further settings. Flags override it.
    """
    _import_flower()
    from cotd.federated.credentials import Credentials
    from cotd.federated.fitting import check_options, fit_across_sites
    from cotd.federated.superlink import open_federation
    from cotd.persistence.model_directory import check_destination

    check_destination(output)
    credentials = Credentials.load(keys, is_coordinator=True)
    vae = model.build_first_stage(ReadFlags(config=config).load_config())
    check_options(vae, rounds)
    checkpoint = cotd.Checkpoint(f"{output.resolve()}.checkpoint", resume)
    with checkpoint, open_federation(credentials, timeout, all_interfaces) as federation:
        fitted = fit_across_sites(
            federation, vae, rounds, checkpoint, model.task, model.positive_class
        )
        fitted.save(output)
    sent, received = federation.sent_bytes / 1e6, federation.received_bytes / 1e6
    print(f"Fitted a {type(fitted).__name__} across the sites, and saved it in {output}")
    print(f"Sent {sent:.1f} MB to the sites, and received {received:.1f} MB")
    show_positive_class(getattr(fitted, "positive_class_", None))
