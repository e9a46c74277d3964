"""Checking that the sites describe the same kind of data, and merging their descriptions."""

from collections import Counter
from importlib.metadata import version
from typing import Any

from cotd._utils.names import normalize_name
from cotd.config import ReadOptions
from cotd.data.classes import normalize_label
from cotd.errors import DataError, format_list
from cotd.pipeline.schema import Schema

type Description = dict[str, Any]  # see `Site.describe_data`
MAX_LISTED_PROBLEMS = 10


def _list_properties(description: Description) -> dict[str, str]:
    """Return, as text, what must agree. A site need not state every unit."""
    schema = Schema.from_json(description["schema"])
    properties = {"the step": description["schema"]["step"], "the task": description["task"]}
    for name in schema.channels:
        channel = f"channel {normalize_name(name)!r}"
        is_sum = (schema.options or ReadOptions()).get_aggregation_rule(name) == "sum"
        properties[channel] = "present"
        properties[f"the aggregation of {channel}"] = "a sum" if is_sum else "not a sum"
        if unit := schema.units.get(name):
            properties[f"the unit of {channel}"] = normalize_name(unit)
    if description["task"]:
        properties["each label"] = "for a step" if description["by_step"] else "for a record"
        properties["the list of classes"] = ", ".join(map(normalize_label, description["classes"]))
        properties["the horizon in steps"] = description["horizon"]
        for key, kind in (("numeric", "a number"), ("categories", "text")):
            properties |= {f"covariate {normalize_name(name)!r}": kind for name in description[key]}
    return {name: str(value or "none") for name, value in properties.items()}


def _list_disagreements(descriptions: dict[str, Description]) -> list[str]:
    by_site = {site: _list_properties(each) for site, each in descriptions.items()}
    problems = []
    for name in dict.fromkeys(name for each in by_site.values() for name in each):
        default = "absent" if name.startswith(("channel", "covariate")) else None
        values = {site: each.get(name, default) for site, each in by_site.items()}
        if len(counts := Counter(filter(None, values.values()))) > 1:
            groups = (
                f"{value} at {format_list(site for site in values if values[site] == value)}"
                for value, _ in reversed(counts.most_common())
            )
            problems.append(f"{name} is {', but '.join(groups)}")
    return problems


def merge_descriptions(descriptions: dict[str, Description]) -> Description:
    """Return the first site's description, with the units and categories of all the sites."""
    own_version = version("cotd-vae")
    if others := [site for site, each in descriptions.items() if each["version"] != own_version]:
        raise DataError(f"the version of cotd at {format_list(others)} is not {own_version}")
    if problems := _list_disagreements(descriptions):
        raise DataError(f"the sites disagree: {'; '.join(problems[:MAX_LISTED_PROBLEMS])}")
    first, sites = next(iter(descriptions.values())), list(descriptions.values())
    stated = {normalize_name(k): v for each in sites for k, v in each["schema"]["units"].items()}
    channels = first["schema"]["channels"]
    units = {name: unit for name in channels if (unit := stated.get(normalize_name(name)))}
    levels: dict[str, set[str]] = {}
    for each in sites:
        for name, values in each.get("categories", {}).items():
            levels.setdefault(normalize_name(name), set()).update(values)
    categories = {
        name: sorted(levels[normalize_name(name)]) for name in first.get("categories", ())
    }
    return first | {"schema": first["schema"] | {"units": units}, "categories": categories}
