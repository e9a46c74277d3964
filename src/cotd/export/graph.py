"""Tracing the encoder, with the scaling around it, from raw values to parts and latents."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import cast

import torch
from torch import Tensor, nn
from torch.export import Dim

from cotd.data.parts import COMPONENTS
from cotd.estimators.vae import CoTDVAE
from cotd.export.operators import translate_inverse
from cotd.model.tensors import find_indices, sum_by_index
from cotd.pipeline.chunks import compute_chunk_sizes, encode_chunks, plan_chunks, select_core_rows
from cotd.pipeline.restoring import find_bounds, restore_parts
from cotd.pipeline.scaling import MAX_DEVIATIONS

OPSET = 18
# Without limits, the sizes that the tracer derives overflow. The graph does not enforce them.
MAX_RECORDS, MAX_STEPS = 2**20, 2**24
OUTPUT_NAMES = ["static", "trend", "event", "residual", "event_latent", "event_probability"]


class FirstStage(nn.Module):
    def __init__(self, vae: CoTDVAE) -> None:
        super().__init__()
        preset, scaling = vae.get_default_preset("export"), vae.scaling_
        self.network = copy.deepcopy(preset.network).cpu()
        self.order, self.centre, self.scale = map(torch.tensor, vars(scaling).values())
        self.inverse_order = self.order.argsort()
        self.has_components = bool(
            preset.architecture.frequencies or preset.architecture.shift_channels
        )

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        """Map (record, channel, time), where a record ends at its last value, to `OUTPUT_NAMES`."""
        (record_count, channel_count, step_count), values = values.shape, values.double()
        time = torch.arange(step_count)
        lengths = ((~values.isnan()).long() * (time + 1)).amax((1, 2))
        inside = time < lengths[:, None]
        rows = (select_core_rows(values, inside)[:, self.order] - self.centre) / self.scale
        rows = torch.where(rows.abs() <= MAX_DEVIATIONS, rows, torch.nan)

        architecture = self.network.architecture
        core, margin = compute_chunk_sizes(architecture)
        chunk_steps = cast(int, torch.sym_min(step_count, core + 2 * margin))
        encoder = self.network.build_encoder(chunk_steps)
        encoded = encode_chunks(
            self.network, encoder, rows, plan_chunks(rows, lengths, architecture)
        )
        links, cells = self.network.links, find_indices(inside.flatten())
        ordered = {
            k: sum_by_index(v, encoded.row_indices, rows.shape[0])
            for k, v in encoded.signals.items()
        }
        parts = restore_parts(links, find_bounds(links, rows, lengths), lengths, ordered)

        def restore_changes(name: str) -> Tensor:
            rows = parts.get(name, torch.zeros_like(parts["curve"]))
            padded = sum_by_index(rows * self.scale, cells, record_count * step_count)
            return padded[:, self.inverse_order].view(record_count, step_count, channel_count).mT

        curve, event, periodic, shift = map(
            restore_changes, ("curve", "event", "periodic", "shift")
        )
        level = curve.sum(2, keepdim=True) / lengths.clamp(min=1)[:, None, None]
        static, trend = level + self.centre[self.inverse_order, None], curve - level
        residual = torch.where(values.abs() < torch.inf, values, torch.nan) - static - trend - event
        activations = encoded.activations
        shape = record_count, len(encoder.dictionary.visibility), step_count
        latent = activations.scatter_values(activations.amplitude, shape, "sum")
        probability = activations.scatter_values(activations.log_odds.sigmoid(), shape, "amax")
        signals = trend, event, residual, latent, probability
        components = (
            (trend - periodic, periodic, event - shift, shift) if self.has_components else ()
        )
        padded = (
            torch.where(inside[:, None], signal, torch.nan).float()
            for signal in signals + components
        )
        return static[..., 0].float(), *padded


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """It logs each optional library that is absent, and warns of its own deprecated calls."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logging.disable(logging.NOTSET)


def build_onnx_model(vae: CoTDVAE) -> bytes:
    example = torch.zeros(3, len(vae.channels_), 7 * vae.event_steps_)
    first_stage = FirstStage(vae).eval()
    with torch.no_grad(), _silence_exporter():
        program = torch.onnx.export(
            first_stage,
            (example,),
            input_names=["values"],
            output_names=[*OUTPUT_NAMES, *COMPONENTS * first_stage.has_components],
            dynamic_shapes=({0: Dim("record", max=MAX_RECORDS), 2: Dim("time", max=MAX_STEPS)},),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.linalg_inv_ex.default: translate_inverse},
            optimize=False,  # quadratic in the graph's size, and runtimes do it on loading
            verbose=False,
        )
    assert program is not None
    model, schema = program.model, vae.schema_.to_json()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    model.producer_name, model.producer_version = "cotd", version("cotd-vae")
    for key in ("channels", "step", "units"):
        model.metadata_props[key] = json.dumps(schema[key])
    return program.model_proto.SerializeToString()
