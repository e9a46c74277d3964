// Converting steps to times as text, and choosing ticks. Dates are local times, held as if in UTC.
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const TICK_INTERVALS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
];
const dayFormat = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", day: "numeric", month: "short" });
const dateFormat = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", day: "numeric", month: "short", year: "numeric" });
const roundNumber = (value) => Number(value.toPrecision(10));

/** Return the first of 1, 2, 5, 10 and so on that is at least `minimum`. */
export function chooseRoundInterval(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return [1, 2, 5, 10].map((factor) => factor * power).find((interval) => interval >= minimum);
}

export function listMultiples(low, high, interval) {
  const first = Math.ceil(low / interval - 1e-9);
  return Array.from({ length: Math.floor(high / interval + 1e-9) - first + 1 }, (_, index) => (first + index) * interval);
}

function formatTimeOfDay(time, resolution) {
  return new Date(Math.round(time)).toISOString().slice(11, resolution % SECOND ? 23 : resolution % MINUTE ? 19 : 16);
}

export class Clock {
  /** `axis` is as `describe_time_axis` returns it. */
  constructor(axis, length) {
    Object.assign(this, axis);
    this.spansDays = this.getTime(length) > DAY;
  }

  getTime(step) {
    const [firstStep, time] = this.anchors.findLast(([anchorStep]) => anchorStep <= step) ?? this.anchors[0];
    return time + (step - firstStep) * this.stride;
  }

  formatStep(step) {
    const time = this.getTime(step);
    if (this.kind === "number") return `${this.unit} ${roundNumber(time)}`;
    const timeOfDay = formatTimeOfDay(time, this.stride);
    if (this.kind === "elapsed") return this.spansDays ? `day ${Math.floor(time / DAY) + 1}, ${timeOfDay}` : timeOfDay;
    return this.stride % DAY ? `${dayFormat.format(time)}, ${timeOfDay}` : dateFormat.format(time);
  }

  /** Name the axis and its unit, for a view that starts at `step`. */
  formatTitle(step) {
    if (this.kind === "number") return `Time (${this.unit}s)`;
    if (this.kind === "elapsed") return `Elapsed time (hours:minutes${this.stride % MINUTE ? ":seconds" : ""})`;
    return `Date and time${this.unit ? ` (${this.unit})` : ""}, from ${dateFormat.format(this.getTime(step))}`;
  }

  formatTick(time, interval) {
    if (this.kind === "number") return String(roundNumber(time));
    if (time % DAY === 0 && this.kind === "date") return (interval > 14 * DAY ? dateFormat : dayFormat).format(time);
    if (time % DAY === 0 && this.spansDays) return `day ${time / DAY + 1}`;
    return formatTimeOfDay(time, this.stride % MINUTE && interval % MINUTE === 0 ? SECOND : interval);
  }

  chooseInterval(minimum) {
    if (this.kind === "number") return chooseRoundInterval(minimum);
    return TICK_INTERVALS.find((interval) => interval >= minimum) ?? DAY * chooseRoundInterval(minimum / DAY);
  }

  /** List up to about `count` ticks from step `low` to step `high`. */
  listTicks(low, high, count) {
    const interval = this.chooseInterval(Math.max((high - low) / count, 1) * this.stride);
    return this.anchors.flatMap(([firstStep, firstTime], index) => {
      const start = index ? Math.max(low, firstStep) : low;
      const stop = Math.min(high, (this.anchors[index + 1]?.[0] ?? Infinity) - 0.5);
      const times = listMultiples(firstTime + (start - firstStep) * this.stride, firstTime + (stop - firstStep) * this.stride, interval);
      return times.map((time) => ({ step: firstStep + (time - firstTime) / this.stride, text: this.formatTick(time, interval) }));
    });
  }
}
