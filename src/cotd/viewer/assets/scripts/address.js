// The page's whole state is in its fragment, as #view?name=value, so every view survives a reload.
const listeners = [];

export function readAddress() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { view: view || "cohort", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Parameters that are null or empty are left out. */
export function formatAddress(view, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));
  return `#${view}${query.size ? `?${query}` : ""}`;
}

/** Change parameters of the present view, without adding to the history. Resolves once it is shown. */
export function updateAddress(changes) {
  const { view, parameters } = readAddress();
  history.replaceState(null, "", formatAddress(view, { ...parameters, ...changes }));
  return Promise.all(listeners.map((listener) => listener()));
}

export function watchAddress(listener) {
  listeners.push(listener);
  addEventListener("hashchange", listener);
}

/** Return the parameter as an integer from `low` to `high`, or else `fallback`. */
export function parseInteger(text, low, high, fallback = null) {
  return /^-?\d+$/.test(text ?? "") && text >= low && text <= high ? Number(text) : fallback;
}
