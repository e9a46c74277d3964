"""Choosing the features that suit a preset, and computing them over a stream."""

from collections.abc import Iterator

from cotd._utils.ragged import Indices
from cotd.features.description import Feature, FeatureBatch
from cotd.features.latents import compute_latent_features, list_latent_features
from cotd.features.trailing import iterate_step_features, list_step_features
from cotd.features.whole_records import compute_record_features, list_record_features
from cotd.pipeline.decomposition import Decomposition
from cotd.pipeline.presets import Preset
from cotd.pipeline.presets.paper import PaperPreset
from cotd.pipeline.results import standardize_parts
from cotd.pipeline.streaming import Stream
from cotd.training.batches import Segments


def list_features(preset: Preset, channels: list[str], by_step: bool) -> list[Feature]:
    if isinstance(preset, PaperPreset):
        return list_latent_features(preset)
    return list_step_features(channels) if by_step else list_record_features(preset, channels)


def extract_features(
    preset: Preset, stream: Stream, by_step: bool, indices: Indices | None
) -> Iterator[tuple[Indices, FeatureBatch]]:
    """Yield blocks of record or row indices, with their features."""
    if isinstance(preset, PaperPreset):
        return stream.map_records(lambda _, data: compute_latent_features(preset, data), indices)
    if by_step:
        return ((rows, batch) for rows, (batch,) in iterate_step_features(preset, stream, indices))

    def compute_block(group: Indices, data: Segments) -> FeatureBatch:
        if stream.parts is None:
            parts = preset.decompose(data)
        else:
            own, scaling = stream.parts[group], stream.scaling
            components = {k: scaling.standardize_changes(v) for k, v in own.components.items()}
            curve, event = standardize_parts(own, scaling)
            parts = Decomposition(data, curve, event, components, {}, own.activations)
        return compute_record_features(preset, parts, stream.records.clock.select_records(group))

    return stream.map_records(compute_block, indices)
