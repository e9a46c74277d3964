// Filtering and sorting the cohort, by the address's parameters.
import { formatAddress, readAddress } from "viewer/address.js";
import { cohort, findColumn } from "viewer/data.js";

export const isFilter = (name) => /^(q|type)$|^(is|min|max)-/.test(name);
const isSelectionParameter = (name) => isFilter(name) || name === "sort" || name === "order";
const collator = new Intl.Collator("en", { numeric: true });
let cached = {};

/** Return those of the present parameters that define the selection. */
export const getSelectionParameters = () =>
  Object.fromEntries(Object.entries(readAddress().parameters).filter(([name]) => isSelectionParameter(name)));

export const formatPatientAddress = (index) => formatAddress("patient", { id: cohort.ids[index], ...getSelectionParameters() });

export function getSortOrder({ sort, order }) {
  const key = sort === "id" || findColumn(sort) ? sort : cohort.predicts ? "score" : "events";
  return { key, isAscending: order === "ascending" };
}

function buildPredicate(name, text) {
  if (name === "q") return (index) => cohort.ids[index].toLowerCase().includes(text.trim().toLowerCase());
  if (name === "type") return (index) => cohort.eventTypesByRecord[index].includes(Number(text));
  const [relation, key] = name.split(/-(.*)/);
  const column = findColumn(key);
  if (!column) return () => true;
  const { values, levels } = column;
  if (relation === "is") return (index) => levels?.[values[index]] === text;
  const limit = Number(text);
  return (index) => values[index] !== null && (relation === "min" ? values[index] >= limit : values[index] <= limit);
}

function buildComparison({ key, isAscending }) {
  const sign = isAscending ? 1 : -1;
  if (key === "id") return (a, b) => sign * collator.compare(cohort.ids[a], cohort.ids[b]);
  const { values } = findColumn(key);
  return (a, b) => (values[a] === null) - (values[b] === null) || sign * (values[a] - values[b]);
}

/** Return the indices of the selected records, in order. */
export function selectRecords() {
  const parameters = getSelectionParameters();
  const key = JSON.stringify(parameters);
  if (cached.key !== key) {
    const predicates = Object.entries(parameters).filter(([name]) => isFilter(name)).map((entry) => buildPredicate(...entry));
    const indices = [...cohort.ids.keys()].filter((index) => predicates.every((isMatch) => isMatch(index)));
    cached = { key, indices: indices.sort(buildComparison(getSortOrder(parameters))) };
  }
  return cached.indices;
}
