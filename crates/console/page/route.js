// Addresses. All that is shown follows from the fragment, so any view can be linked to.

/**
 * @typedef {object} Route
 * @property {"overview" | "workloads" | "object" | "history" | "charts"} view
 * @property {string} place the same for views that differ only in a filter or a tab
 * @property {Record<string, string>} parameters
 */

/** Longer ones are cut, so that an address always makes a request that the console takes. */
const LONGEST_PARAMETER = 300;

/** @returns {Route} */
export function currentRoute() {
  const [, place = "", query = ""] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const [section, resource = "", ...key] = place.split("/").map(decoded);
  const given = new URLSearchParams(query);
  /** @param {string[]} names */
  const only = (...names) =>
    Object.fromEntries(names.map((name) => [name, (given.get(name) ?? "").slice(0, LONGEST_PARAMETER)]));
  switch (section) {
    case "workloads":
      return { view: section, place, parameters: only("q", "resource", "owner", "page") };
    case "charts":
      return { view: section, place, parameters: only("resource", "minutes") };
    case "objects": {
      const parameters = { resource, namespace: key.at(-2) ?? "", name: key.at(-1) ?? "" };
      return { view: given.get("tab") === "history" ? "history" : "object", place, parameters };
    }
    default:
      return { view: "overview", place: "", parameters: {} };
  }
}

/**
 * @param {string} place
 * @param {Record<string, string>} [parameters] empty ones are left out
 */
export function address(place, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${place}${query && `?${query}`}`;
}

/** @param {{ resource: string, namespace: string, name: string }} object */
export function addressOf({ resource, namespace, name }) {
  return address(["objects", resource, namespace, name].filter(Boolean).map(encodeURIComponent).join("/"));
}

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment).slice(0, LONGEST_PARAMETER);
  } catch {
    return "";
  }
}
