"""A site's Flower app. It returns a description, or masked terms of a known sum, and no more."""

import json
import traceback
from typing import Any, cast

import numpy as np
import safetensors.numpy
import torch
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.compat.common.recorddict_compat import fitres_to_recorddict, recorddict_to_fitins

from cotd._utils.parallel import limit_torch_threads
from cotd._utils.state import Arrays, State
from cotd.federated import first_stage_sums, second_stage_sums
from cotd.federated.fixed_point import encode_digits
from cotd.federated.site import Request, Site

FUNCTIONS = {
    function.__name__: function
    for function in (
        first_stage_sums.sum_moments,
        first_stage_sums.sum_traits,
        first_stage_sums.sum_warm_start,
        first_stage_sums.vote_on_oscillation,
        first_stage_sums.train_locally,
        first_stage_sums.vote_on_shifts,
        first_stage_sums.sum_type_use,
        first_stage_sums.fit_residual_models,
        second_stage_sums.sum_label_moments,
        second_stage_sums.sum_covariate_histograms,
        second_stage_sums.sum_feature_moments,
        second_stage_sums.sum_covariances,
        second_stage_sums.solve_ridge,
        second_stage_sums.calibrate_heads,
        second_stage_sums.sum_error_histograms,
        second_stage_sums.sum_alarm_gains,
    )
}


def compute_terms(site: Site, function_name: str, state: State) -> Arrays:
    with torch.no_grad(), limit_torch_threads():
        terms = FUNCTIONS[function_name](Request(site, state))
    return {
        name: np.asarray(value.numpy(force=True) if torch.is_tensor(value) else value, float)
        for name, value in terms.items()
    }


def _reply_with_json(message: Message, value: Any) -> Message:
    content = RecordDict({"reply": ConfigRecord({"json": json.dumps(value)})})
    return Message(content, reply_to=message)


def _hide_errors(message: Message, context: Context, call_next: Any) -> Message:
    """An error's text may name a record or a value, so it is printed at the site alone."""
    try:
        return call_next(message, context)
    except Exception as error:
        traceback.print_exc()
        reason = f"{type(error).__name__}; the site's own output has the details"
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


def _require_coordinator(message: Message, context: Context, call_next: Any) -> Message:
    if message.metadata.src_node_id != SUPERLINK_NODE_ID:
        raise ValueError(f"node {message.metadata.src_node_id} is not the coordinator")
    return call_next(message, context)


def _require_masking(message: Message, context: Context, call_next: Any) -> Message:
    """Flower's mod masks only the type "train", but "train.default" has the same handler."""
    if message.metadata.message_type != "train":
        raise ValueError(f"message_type is {message.metadata.message_type!r}; expected 'train'")
    return secaggplus_mod(message, context, call_next)


def build_client_app(site: Site) -> ClientApp:
    app = ClientApp(mods=[_hide_errors, _require_coordinator])

    @app.query("describe")
    def describe_site(message: Message, context: Context) -> Message:
        return _reply_with_json(message, site.describe_data())

    @app.query("finish")
    def acknowledge_finish(message: Message, context: Context) -> Message:
        return _reply_with_json(message, None)

    @app.train(mods=[_require_masking])
    def send_terms(message: Message, context: Context) -> Message:
        request = cast(dict[str, Any], recorddict_to_fitins(message.content, True).config)
        state = State(json.loads(request["values"]), safetensors.numpy.load(request["arrays"]))
        terms = compute_terms(site, request["function"], state)
        values = np.concatenate([each.ravel() for each in terms.values()])
        parameters = ndarrays_to_parameters([encode_digits(values, request["digit_count"])])
        shapes = json.dumps({name: each.shape for name, each in terms.items()})
        # The count of examples is sent in the clear, so it is always 1.
        result = FitRes(Status(Code.OK, ""), parameters, 1, {"shapes": shapes})
        return Message(fitres_to_recorddict(result, False), reply_to=message)

    return app
