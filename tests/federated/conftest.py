"""Imported before Flower is, so that its telemetry is off."""

import cotd.federated  # noqa: F401
