// Numbers and table cells as text.
export const formatInteger = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatAmount = (value, unit = "") => `${Number(value.toPrecision(6))} ${unit}`.trim();
export const formatChange = (value, unit) => `${value > 0 ? "+" : "−"}${formatAmount(Math.abs(value), unit)}`;
export const formatHeading = ({ name, unit }) => (unit ? `${name} (${unit})` : name);

export function formatCell(column, index) {
  const value = column.values[index];
  if (value === null) return "–";
  if (column.levels) return column.levels[value];
  if (column.unit !== "%") return value.toFixed(column.decimals);
  return value < 0.1 ? "<0.1%" : value > 99.9 ? ">99.9%" : `${value.toFixed(1)}%`;
}
