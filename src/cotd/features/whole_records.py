"""Features of whole records, from their decomposition."""

from collections.abc import Iterator

import numpy as np
import torch

from cotd._utils.parallel import map_parallel
from cotd._utils.ragged import Floats, Indices
from cotd.data.clock import Clock
from cotd.features import components
from cotd.features.cross_correlation import compute_correlation_features, list_correlation_features
from cotd.features.description import Feature, FeatureBatch, Signals, list_channel_features
from cotd.features.interval_quantiles import compute_quantile_features, list_quantile_features
from cotd.features.outlook import compute_outlook_features, list_outlook_features
from cotd.features.partial_correlation import compute_partial_features, list_partial_features
from cotd.features.readings import compute_reading_features, list_reading_features
from cotd.features.summaries import STATISTICS, compute_summary_features
from cotd.pipeline.chunks import gather_segments
from cotd.pipeline.decomposition import Decomposition
from cotd.pipeline.presets.default import DefaultPreset
from cotd.training.batches import group_by_length

BATCH_CELLS = 80_000


def list_record_features(preset: DefaultPreset, channels: list[str]) -> list[Feature]:
    strongest = preset.network.learned_types.shapes.norm(dim=-1).argmax(1).tolist()
    correlated = [channels[index] for index in preset.correlation_channels]
    return [
        *list_channel_features(STATISTICS, channels),
        *(Feature("event", f"rate_of_type{k}", (channels[c],)) for k, c in enumerate(strongest)),
        *_list_component_features(preset, channels),
        *(list_outlook_features(channels) if "outlook" in preset.feature_sets else ()),
        *(list_reading_features(channels) if "readings" in preset.feature_sets else ()),
        *list_correlation_features(correlated),
        *(list_partial_features(correlated) if "partial" in preset.feature_sets else ()),
        *list_quantile_features([channels[index] for index in preset.quantile_channels]),
    ]


def _list_component_features(preset: DefaultPreset, channels: list[str]) -> list[Feature]:
    if "components" not in preset.feature_sets:
        return []
    shifting = [channels[index] for index in preset.architecture.shift_channels]
    rhythms = components.list_rhythm_features(
        channels if preset.periods else [], len(preset.periods)
    )
    return [*components.list_shift_features(shifting), *rhythms]


def _compute_component_features(
    preset: DefaultPreset, parts: Decomposition, clock: Clock
) -> Iterator[Floats]:
    if "components" not in preset.feature_sets:
        return
    if shifting := preset.architecture.shift_channels:
        signals = parts.components["shift"][:, shifting], parts.event[:, shifting]
        yield components.compute_shift_features(*signals, parts.data.lengths)
    if preset.periods:
        signals = parts.components["periodic"], parts.curve
        lengths, first_steps = parts.data.lengths, clock.compute_wall_steps()
        yield components.compute_rhythm_features(*signals, lengths, preset.periods, first_steps)


def compute_record_features(
    preset: DefaultPreset, parts: Decomposition, clock: Clock
) -> FeatureBatch:
    data = parts.data
    type_counts = parts.activations.count_types(preset.architecture.learned_type_count)
    rates = 100 * type_counts / np.maximum(data.lengths, 1)[:, None]
    by_record = np.hstack([rates, *_compute_component_features(preset, parts, clock)])
    arrays = data.rows, parts.curve, parts.event

    def describe_group(group: Indices) -> FeatureBatch:
        first_rows, lengths = map(torch.as_tensor, (data.first_rows[group], data.lengths[group]))
        bounds = first_rows, lengths, max(int(lengths.max()), 1)
        values, curve, event = (gather_segments(torch.as_tensor(rows), *bounds) for rows in arrays)
        signals = Signals(values, curve, event, lengths)
        summaries, terms = compute_summary_features(signals, "readings" in preset.feature_sets)
        blocks, term_blocks = [summaries, by_record[group]], [terms]

        def add_sums(values: Floats, terms: Floats) -> None:
            blocks.append(values)
            term_blocks.append(terms)

        if "outlook" in preset.feature_sets:
            blocks.append(compute_outlook_features(preset.network, signals))
        if "readings" in preset.feature_sets:
            add_sums(*compute_reading_features(signals))
        if preset.correlation_channels:
            blocks.append(compute_correlation_features(signals, preset.correlation_channels))
        if "partial" in preset.feature_sets:
            add_sums(*compute_partial_features(signals, preset.correlation_channels))
        if preset.quantile_channels:
            add_sums(*compute_quantile_features(signals, preset.quantile_channels))
        return FeatureBatch.from_blocks(blocks, np.hstack(term_blocks))

    groups = list(group_by_length(data.lengths, BATCH_CELLS // data.rows.shape[1]))
    return FeatureBatch.from_groups(map_parallel(describe_group, groups), groups)
