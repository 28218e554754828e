// Follows one view. The console holds each request until the view differs from the last that was seen.

/** @import { Route } from "./route.js" */
/** @import { Content } from "./types.js" */
import { session } from "./session.js";

const RETRY_MS = 2000;

/** @typedef {Content | "locked" | "gone"} News */

/**
 * @param {Route} route
 * @param {AbortSignal} signal
 * @param {(news: News) => void} tell
 */
export async function follow(route, signal, tell) {
  let seen = "";
  while (!signal.aborted) {
    const answer = await ask(route, seen, signal).catch(() => /** @type {const} */ ("gone"));
    if (signal.aborted) return;
    if (answer === "locked") return tell(answer);
    if (answer === "gone") {
      seen = "";
      tell(answer);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    } else if (answer !== "same") {
      seen = answer.tag;
      tell(answer.content);
    }
  }
}

/**
 * @param {Route} route
 * @param {string} seen
 * @param {AbortSignal} signal
 * @returns {Promise<{ tag: string, content: Content } | "same" | "locked">}
 */
async function ask(route, seen, signal) {
  const query = new URLSearchParams({ ...route.parameters, seen });
  const headers = { authorization: `Bearer ${session()}` };
  const response = await fetch(`/api/${route.view}?${query}`, { headers, signal });
  if (response.status === 401) return "locked";
  return response.status === 204 ? "same" : response.json();
}
