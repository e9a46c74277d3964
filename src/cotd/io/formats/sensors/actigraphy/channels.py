"""The channels that actigraphs share."""

from cotd.io.formats.channel import HEART_RATE, TEMPERATURE, Channel

ACTIVITY = Channel("activity", "counts", is_amount=True)
LIGHT = Channel("light", "lux")
MARKER = Channel("marker", is_amount=True, is_optional=True)

AXES = [Channel(f"axis{number}", "counts", is_amount=True) for number in (1, 2, 3)]
VECTOR_MAGNITUDE = Channel("vector_magnitude", "counts", is_amount=True)
STEPS = Channel("steps", is_amount=True)
POSTURES = {
    name: Channel(f"inclinometer_{name}", "s", is_amount=True, is_optional=True)
    for name in ("off", "standing", "sitting", "lying")
}
INCLINOMETER = Channel("inclinometer", is_optional=True)  # older versions' posture code
ACCELERATIONS = {axis: Channel(f"acc_{axis}", "g") for axis in "xyz"}

# By the letters and digits of a column's name in ActiLife's CSV and AGD files.
ACTILIFE_COLUMNS = {
    **{channel.name: channel for channel in [*AXES, STEPS, INCLINOMETER]},
    **dict.fromkeys(["activity", "activitycounts", "counts"], AXES[0]),
    "activityhorizontal": AXES[1],
    "3rdaxis": AXES[2],
    **dict.fromkeys(["vm", "vectormagnitude"], VECTOR_MAGNITUDE),
    **dict.fromkeys(["hr", "heartrate"], HEART_RATE),
    "lux": LIGHT,
    "incline": INCLINOMETER,
    **{f"{p}{n}": c for p in ("incline", "inclinometer") for n, c in POSTURES.items()},
    **{f"accelerometer{axis}": channel for axis, channel in ACCELERATIONS.items()},
    **{f"gyroscope{axis}": Channel(f"gyro_{axis}", "deg/s") for axis in "xyz"},
    **{f"magnetometer{axis}": Channel(f"mag_{axis}", "µT") for axis in "xyz"},
    "temperature": TEMPERATURE,
}


def find_actilife_channel(column: str) -> Channel | None:
    return ACTILIFE_COLUMNS.get("".join(filter(str.isalnum, column)).lower())
