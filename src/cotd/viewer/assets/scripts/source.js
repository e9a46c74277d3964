// The two sources of records: a report's embedded data, or the viewer's server.
import { embedded } from "viewer/data.js";
import { createElement, getElement } from "viewer/dom.js";

async function fetchJson(path, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  const response = await fetch(`${path}?${new URLSearchParams(pairs)}`).catch(() => {
    throw new Error("The viewer has stopped. Run cotd view again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const serverSource = {
  runsModel: true,
  isDrawn: () => true,
  listTopReasons: (indices) => fetchJson("reasons", { indices }),
  getPatient: (index) => fetchJson(`records/${index}`),
  getWindow: (index, start, stop, channels) => fetchJson(`records/${index}/window`, { start, stop, channels }),
  getReadings: (index, start, stop, channels) => fetchJson(`records/${index}/readings`, { start, stop, channels }),
  getCycles: (index, channel) => fetchJson(`records/${index}/cycles`, { channel }),
  getForecast: (index) => fetchJson(`records/${index}/forecast`),
  explainStep: (index, step) => fetchJson(`records/${index}/step`, { step }),
  predictWhatIf: (index, change, channels, step) => fetchJson(`records/${index}/what-if`, { change, channels, step }),
  loadPlotly: () => new Promise((onload, onerror) => document.head.append(createElement("script", { src: "plotly.js", onload, onerror }))),
};

const embeddedSource = {
  runsModel: false,
  isDrawn: (index) => index in embedded.patients,
  listTopReasons: async (indices) => indices.map((index) => embedded.reasons[index]),
  getPatient: async (index) => embedded.patients[index],
  getWindow: async (index) => embedded.patients[index].window,
  getCycles: async (index, channel) => embedded.patients[index].cycles[channel],
  loadPlotly: async () => document.head.append(createElement("script", {}, getElement("plotly-source").textContent)),
};

export const source = embedded ? embeddedSource : serverSource;
const lastRequests = new Map();

/**
 * Call the source's `method`, unless its last call had the same arguments. Calls of one method run in turn,
 * and one that is superseded while it waits resolves to null, so that quick zooming queues no work.
 */
export function requestLatest(method, ...parameters) {
  const [key, previous] = [JSON.stringify(parameters), lastRequests.get(method)];
  if (previous?.key === key) return previous.promise;
  const request = { key };
  request.promise = Promise.allSettled([previous?.promise]).then(() => (lastRequests.get(method) === request ? source[method](...parameters) : null));
  lastRequests.set(method, request);
  return request.promise;
}
