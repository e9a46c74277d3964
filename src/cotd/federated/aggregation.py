"""The coordinator's messages: descriptions in the clear, and sums through Flower's SecAgg+."""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
import safetensors.numpy
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.common import FitIns, parameters_to_ndarrays
from flwr.common.serde import message_to_proto
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp import Grid

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.state import Arrays, State
from cotd.errors import FitError, format_list
from cotd.federated.fixed_point import BASE, DEFAULT_DIGITS, decode_digits

POLL_SECONDS, FINISH_SECONDS = 0.2, 30
MODULUS = 2**48  # holds the digits of 2**18 sites
print_progress = partial(print, flush=True)


class _SumStrategy(FedAvg):
    """Sends one request to every site, and keeps the unmasked mean."""

    def __init__(self, proxies: list[GridClientProxy], request: dict[str, Any]) -> None:
        super().__init__()
        self.proxies, self.request = proxies, request

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        return [(proxy, FitIns(parameters, self.request)) for proxy in self.proxies]

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        self.result = results[0][1]
        return None, {}


class Federation:
    """The sites, as the coordinator sees them.

    Args:
        grid: Flower's channel to the sites.
        context: The context of Flower's run.
        names: The name of each site, by its node id.
        timeout: The seconds that a site may take to reply.
        report: Called with a line of progress.
    """

    def __init__(
        self,
        grid: Grid,
        context: Context,
        names: dict[int, str],
        timeout: float,
        report: Callable[[str], object] = print_progress,
    ) -> None:
        self.grid, self.context, self.names = grid, context, names
        self.timeout, self.report = timeout, report
        self.store = CheckpointStore()
        self.sum_count = self.sent_bytes = self.received_bytes = 0

    def send_and_receive(self, messages: Iterable[Message], **_: Any) -> list[Message]:
        """Like that of a `Grid`, but raise an error that names any site that fails to reply."""
        messages = list(messages)
        sites = [self.names[each.metadata.dst_node_id] for each in messages]
        pending = dict(zip(self.grid.push_messages(messages), sites, strict=True))
        replies, deadline = [], time.monotonic() + self.timeout
        while True:
            for reply in self.grid.pull_messages(list(pending)):
                site = pending.pop(reply.metadata.reply_to_message_id)
                if reply.has_error():
                    raise FitError(f"site {site!r} failed: {reply.error.reason}")
                replies.append(reply)
            if not pending:
                break
            if time.monotonic() > deadline:
                silent = format_list(pending.values())
                raise FitError(f"no reply from {silent} within the timeout of {self.timeout:g} s")
            time.sleep(POLL_SECONDS)
        self.sent_bytes += _count_bytes(messages)
        self.received_bytes += _count_bytes(replies)
        return replies

    def query_sites(self, action: str) -> dict[str, Any]:
        """Return each site's reply to `action`, by its name."""
        message_type = f"{MessageType.QUERY}.{action}"
        messages = [Message(RecordDict(), node_id, message_type) for node_id in self.names]
        replies = {each.metadata.src_node_id: each for each in self.send_and_receive(messages)}
        texts = {name: replies[key].content["reply"]["json"] for key, name in self.names.items()}
        return {name: json.loads(cast(str, text)) for name, text in texts.items()}

    def dismiss_sites(self) -> None:
        """Tell the sites that the fit is complete. It is so even if one does not reply."""
        self.timeout = min(self.timeout, FINISH_SECONDS)
        with suppress(FitError):
            self.query_sites("finish")

    def sum_terms(
        self, function: Callable[..., Any], state: State, digit_count: int = DEFAULT_DIGITS
    ) -> Arrays:
        """Have each site apply `function` to `state`, and return the sum of the results.

        A total in `store` is not requested again, which is how an interrupted fit resumes.
        """
        self.sum_count += 1
        name = f"{self.sum_count}-{function.__name__}"
        if (totals := self.store.load(name)) is None:
            self.report(f"Sum {self.sum_count}: {function.__name__}")
            arrays = {key: np.array(value, order="C") for key, value in state.arrays.items()}
            request = {"function": function.__name__, "digit_count": digit_count}
            request |= {
                "values": json.dumps(state.values),
                "arrays": safetensors.numpy.save(arrays),
            }
            self.store.save(name, totals := self._sum_securely(request))
        return totals

    def _sum_securely(self, request: dict[str, Any]) -> Arrays:
        proxies = [GridClientProxy(key, self.grid, self.context.run_id) for key in self.names]
        strategy = _SumStrategy(proxies, request)
        context = LegacyContext(self.context, strategy=strategy)
        context.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: self.sum_count})
        context.state[MAIN_PARAMS_RECORD] = ArrayRecord()
        # These ranges make quantisation the identity on digits. Unmasking needs every site's share.
        workflow = SecAggPlusWorkflow(
            num_shares=1.0,
            reconstruction_threshold=1.0,
            max_weight=1.0,
            clipping_range=float(BASE),
            quantization_range=2 * BASE,
            modulus_range=MODULUS,
        )
        workflow(cast(Grid, self), context)
        digits = parameters_to_ndarrays(strategy.result.parameters)[0]
        values = decode_digits(np.round(digits * len(proxies)))
        shapes = json.loads(strategy.result.metrics["shapes"])
        stops = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
        pieces = zip(shapes.items(), np.split(values, stops[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}


def _count_bytes(messages: list[Message]) -> int:
    return sum(message_to_proto(each).ByteSize() for each in messages)
