"""HealthKit's sample types, units and sources."""

import re

from cotd.io.formats.trackers import sleep

TYPE_PREFIX = re.compile(r"^HK(Quantity|Category|Data)Type(Identifier)?")
ALIASES = {"stepcount": "steps", "sleepanalysis": "sleep", "heartrate": "heart_rate"}
# HealthKit's cumulative quantity types.
AMOUNT_NAME = re.compile(
    r"steps|distance.*|dietary_.*|.*_energy_burned|.*calories|flights_climbed|push_count|nike_fuel"
    r"|apple_(exercise|stand|move)_time|swimming_stroke_count|time_in_daylight|inhaler_usage"
    r"|insulin_delivery|number_of_(times_fallen|alcoholic_beverages)"
)
UNITS = {"Cal": "kcal"}  # HealthKit's large calorie
SLEEP_PREFIX = re.compile(r"^hkcategoryvalue(sleepanalysis)?")
IN_BED = -2
# By name, and by the raw values of HKCategoryValueSleepAnalysis.
SLEEP_STAGES = {"inbed": IN_BED, "asleep": sleep.ASLEEP, "awake": sleep.AWAKE}
SLEEP_STAGES |= {"asleepcore": sleep.LIGHT, "asleepdeep": sleep.DEEP, "asleeprem": sleep.REM}
SLEEP_STAGES |= {str(raw): stage for raw, stage in enumerate(SLEEP_STAGES.values())}
SLEEP_STAGES |= {"asleepunspecified": sleep.ASLEEP, "core": sleep.LIGHT}
SLEEP_STAGES |= {"deep": sleep.DEEP, "rem": sleep.REM}
# Categories whose value is only a placeholder, and whose duration is the measurement.
TIMED_CATEGORIES = ("mindful_session", "toothbrushing_event", "handwashing_event")

# Device classes, in order of priority.
WATCH, NAMED_WATCH, PHONE, OTHER = range(4)
type Source = tuple[int, str, str]  # the class, the name and the hardware
DEVICE_WORDS = re.compile(
    r"(?i)apple\s*watch|watch|i?phone|ipad|ipod|['\u2019]s\b|[的の의]|&\w+;|\w*\d\w*"
    r"|\b(apple|von|van|de|di|da|do|du|del|dla|pro|max|mini|plus|ultra|series|se|my)\b"
)


def get_channel_name(type_name: str) -> str:
    """Convert "HKQuantityTypeIdentifierVO2Max" to "vo2_max"."""
    spaced = re.sub(
        r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", TYPE_PREFIX.sub("", type_name)
    )
    name = "_".join(re.findall(r"[^\W_]+", spaced)).lower()
    return ALIASES.get(name.replace("_", ""), name)


def normalize_unit(unit: str) -> str:
    """Remove the molar mass from a unit such as "mmol<180.15>/L"."""
    return UNITS.get(unit, re.sub(r"(<|&lt;)[\d.]+(>|&gt;)", "", unit))


def get_sleep_stage(value: str) -> int:
    return SLEEP_STAGES.get(SLEEP_PREFIX.sub("", re.sub(r"\W", "", value.lower())), sleep.UNKNOWN)


def identify_source(name: str, device: str) -> Source:
    if "Watch" in device:
        kind = WATCH
    elif "watch" in name.lower():
        kind = NAMED_WATCH
    else:
        kind = PHONE if "phone" in f"{name} {device}".lower() else OTHER
    hardware = re.search(r"hardware:\w+(,\d+)?", device)
    return kind, name, hardware[0] if hardware else ""


def extract_owner_name(source_name: str) -> str:
    """Return the words of a device's name that may be its owner's, without a genitive s."""
    return re.sub(r"(?<=\w{3})s\b", "", DEVICE_WORDS.sub(" ", source_name))
