// Turning a window's signals into SVG paths. A bin of several steps has two values: its minimum and maximum.

/** Return the values in the bin that holds `step`: one, two, or none outside the window. */
export function getBinValues({ start, stride }, values, step) {
  const width = stride > 1 ? 2 : 1;
  const index = Math.floor((step - start) / stride) * width;
  return index < 0 ? [] : values.slice(index, index + width).filter((value) => value !== null);
}

/** List [pixel, value] for the steps in `frame`. A crowded pixel column keeps only its extremes. */
export function listPoints({ start, stride }, values, frame) {
  const width = stride > 1 ? 2 : 1;
  const first = Math.max(Math.floor((frame.start - 1 - start) / stride) * width, 0);
  const stop = Math.min(Math.ceil((frame.stop + 1 - start) / stride) * width, values.length);
  const getPixel = (index) => frame.getX(start + Math.floor(index / width) * stride + (stride - 1) / 2);
  const groupSize = Math.max(Math.floor((stop - first) / frame.plotWidth), 1);
  const points = [];
  for (let index = first; index < stop; index += groupSize) {
    const known = values.slice(index, Math.min(index + groupSize, stop)).filter((value) => value !== null);
    const pixel = getPixel(index + (groupSize >> 1));
    if (known.length > 1) points.push([pixel, Math.min(...known)], [pixel, Math.max(...known)]);
    else points.push([pixel, known[0] ?? null]);
  }
  return points;
}

const formatPoint = ([x, value], getY) => `${x.toFixed(1)} ${getY(value).toFixed(1)}`;

/** The line breaks at each gap. */
export function formatLine(points, getY) {
  return points.map((point, index) => {
    if (point[1] === null) return "";
    return (points[index - 1]?.[1] ?? null) === null ? `M${formatPoint(point, getY)}h0` : `L${formatPoint(point, getY)}`;
  }).join("");
}

/** Segments without length, which round caps draw as dots. */
export const formatDots = (points, getY) => points.map((point) => (point[1] === null ? "" : `M${formatPoint(point, getY)}h0`)).join("");

export function formatArea(first, second, getY) {
  const outline = [...first, ...second.toReversed()].filter(([, value]) => value !== null);
  return outline.length ? `M${outline.map((point) => formatPoint(point, getY)).join("L")}Z` : "";
}
