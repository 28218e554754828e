// The secret that the link's token is exchanged for. Storage is of one port, where a cookie would be of the whole host.

const NAME = "session";

export function session() {
  return localStorage.getItem(NAME) ?? "";
}

/**
 * Uses the token in the address, if there is one, and takes it out.
 * @returns {Promise<boolean>} whether one was refused
 */
export async function signIn() {
  const token = /^#token=([\w-]*)/.exec(location.hash)?.[1];
  if (token === undefined) return false;
  history.replaceState(null, "", "#/");
  const request = { method: "POST", headers: { authorization: `Bearer ${token}` } };
  const response = await fetch("/api/session", request).catch(() => null);
  if (response?.ok) localStorage.setItem(NAME, (await response.json()).session);
  return !response?.ok;
}

/** @param {() => void} listener is called when another tab has signed in */
export function onSignIn(listener) {
  addEventListener("storage", (event) => event.key === NAME && listener());
}
