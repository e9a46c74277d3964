// Saving files from the page.
import { createElement } from "viewer/dom.js";

const PNG_SCALE = 2;

function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A leading apostrophe stops a spreadsheet from running text as a formula. */
function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^(\s*[=+\-@]|[\t\r])/.test(value) && !/^[-+]?\d+(\.\d+)?$/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function saveCsv(rows, name) {
  saveBlob(new Blob(rows.map((row) => `${row.map(formatCsvCell).join(",")}\n`), { type: "text/csv" }), name);
}

/** Save the SVG `markup` as `stem`.svg or `stem`.png, according to `format`. */
export async function saveImage(markup, stem, format) {
  if (format === "svg") return saveBlob(new Blob([markup], { type: "image/svg+xml" }), `${stem}.svg`);
  const image = createElement("img", { src: `data:image/svg+xml,${encodeURIComponent(markup)}` });
  await image.decode();
  const canvas = createElement("canvas", { width: image.width * PNG_SCALE, height: image.height * PNG_SCALE });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => saveBlob(blob, `${stem}.png`));
}
