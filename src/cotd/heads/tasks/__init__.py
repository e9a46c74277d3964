"""A task is a loss, a link and a way to stratify. Each binds them to labels, as `Targets`."""
