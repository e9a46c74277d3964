// The cohort's table.
import { parseInteger, updateAddress } from "viewer/address.js";
import { cohort, embedded, findColumn } from "viewer/data.js";
import { createElement, createMeter, getElement, keepFocus, setChildren } from "viewer/dom.js";
import { saveCsv } from "viewer/download.js";
import { showFilters } from "viewer/filters.js";
import { formatCell, formatCount, formatHeading, formatInteger } from "viewer/format.js";
import { formatPatientAddress, getSortOrder, isFilter, selectRecords } from "viewer/selection.js";
import { source } from "viewer/source.js";

const PAGE_SIZE = 25;
const table = getElement("cohort-table");
const isLeading = ({ key }) => ["class", "score", "outcome", "follow-up"].includes(key);
const leadingColumns = cohort.columns.filter(isLeading);
const otherColumns = cohort.columns.filter((column) => !isLeading(column));
let pageIndex = 0;

export const createTopReasons = (reasons) => reasons.map(([label, sign]) => {
  const [arrow, name] = sign > 0 ? ["▲", "raises"] : ["▼", "lowers"];
  const mark = sign !== 0 && createElement("span", { class: name, role: "img", "aria-label": `${name} the prediction:` }, `${arrow} `);
  return createElement("span", {}, mark, label, " ");
});

export const createDrawingAdvice = () => [embedded.selection, " To open any record, run ", createElement("code", {}, "cotd view MODEL DATA"), "."];

function createHeading(column, sortOrder) {
  const isSorted = sortOrder.key === column.key;
  const isText = column.key === "id" || column.levels;
  const order = (isSorted ? !sortOrder.isAscending : isText) ? "ascending" : "descending";
  const onclick = () => updateAddress({ sort: column.key, order, page: null });
  const button = createElement("button", { class: "plain", "data-key": column.key, onclick }, column.unit === "%" ? column.name : formatHeading(column));
  const direction = sortOrder.isAscending ? "ascending" : "descending";
  return createElement("th", { class: isText ? null : "number", "aria-sort": isSorted ? direction : null }, button);
}

function createRow(index) {
  const createCell = (column) => createElement("td", { class: column.levels ? null : "number" },
    formatCell(column, index), column.unit === "%" && createMeter(column.values[index] / 100));
  const link = createElement("a", { href: formatPatientAddress(index) }, cohort.ids[index]);
  const idCell = createElement("td", {}, link, !source.isDrawn(index) && createElement("small", { class: "muted" }, " not drawn"));
  const onclick = ({ target }) => target !== link && link.click();
  const reasonCell = createElement("td", { class: "top-reasons" });
  return createElement("tr", { onclick }, idCell, leadingColumns.map(createCell), reasonCell, otherColumns.map(createCell));
}

function describeOutcomes(indices) {
  const column = findColumn("outcome");
  const known = column?.levels ? indices.map((index) => column.values[index]).filter((code) => code !== null) : [];
  if (!known.length || column.levels.length > 6) return "";
  const shares = column.levels.map((level, code) => `${level} ${Math.round((100 * known.filter((each) => each === code).length) / known.length)}%`);
  return `${column.name}: ${shares.join(", ")}`;
}

function describeEmptySelection(query) {
  const isKnown = !query || cohort.ids.some((id) => id.toLowerCase().includes(query.toLowerCase()));
  return isKnown ? "No record passes these filters." : `“${query}” is not in this cohort.`;
}

function showCounts(indices, parameters) {
  const total = formatCount(cohort.ids.length, "record");
  const isFiltered = Object.keys(parameters).some(isFilter);
  const [start, stop] = [pageIndex * PAGE_SIZE, Math.min((pageIndex + 1) * PAGE_SIZE, indices.length)];
  getElement("selection-count").textContent = isFiltered ? `${formatInteger(indices.length)} of ${total}` : total;
  getElement("selection-outcome").textContent = describeOutcomes(indices);
  getElement("clear-filters").hidden = !isFiltered;
  getElement("no-match").hidden = indices.length > 0;
  getElement("no-match").textContent = indices.length ? "" : describeEmptySelection(parameters.q?.trim());
  getElement("pager").hidden = indices.length <= PAGE_SIZE;
  getElement("page-range").textContent = `${formatInteger(start + 1)} to ${formatInteger(stop)} of ${formatInteger(indices.length)}`;
  getElement("previous-page").disabled = start === 0;
  getElement("next-page").disabled = stop === indices.length;
}

export async function showCohort(parameters) {
  const indices = selectRecords();
  const sortOrder = getSortOrder(parameters);
  pageIndex = parseInteger(parameters.page, 1, Math.ceil(indices.length / PAGE_SIZE), 1) - 1;
  showFilters(parameters);
  showCounts(indices, parameters);
  const createHeadings = (columns) => columns.map((column) => createHeading(column, sortOrder));
  const reasonHeading = createElement("th", {}, cohort.predicts ? "Top reasons (▲ raises it, ▼ lowers it)" : "Largest findings");
  const headings = [createHeadings([{ key: "id", name: "Id" }, ...leadingColumns]), reasonHeading, createHeadings(otherColumns)];
  keepFocus(table, () => setChildren(table.tHead, createElement("tr", {}, headings)));
  const visible = indices.slice(pageIndex * PAGE_SIZE, (pageIndex + 1) * PAGE_SIZE);
  const rows = visible.map(createRow);
  setChildren(table.tBodies[0], rows);
  const reasons = visible.length ? await source.listTopReasons(visible) : [];
  rows.forEach((row, position) => setChildren(row.querySelector(".top-reasons"), createTopReasons(reasons[position])));
}

function saveSelection() {
  const getValue = ({ values, levels }, index) => (levels ? levels[values[index]] : values[index]);
  const rows = selectRecords().map((index) => [cohort.ids[index], ...cohort.columns.map((column) => getValue(column, index))]);
  saveCsv([["id", ...cohort.columns.map(formatHeading)], ...rows], "selection.csv");
}

function turnPage(change) {
  updateAddress({ page: pageIndex + 1 + change });
  getElement("selection-count").scrollIntoView({ block: "nearest" });
}

getElement("save-csv").addEventListener("click", saveSelection);
getElement("previous-page").addEventListener("click", () => turnPage(-1));
getElement("next-page").addEventListener("click", () => turnPage(1));
if (embedded?.selection) {
  getElement("drawn-note").hidden = false;
  setChildren(getElement("drawn-note"), createDrawingAdvice());
}
