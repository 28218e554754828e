// Numbers, times and sentences.

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${value === 1 ? noun : plural(noun)}`;
}

/** @param {string} noun */
export function plural(noun) {
  if (/[^aeiou]y$/.test(noun)) return `${noun.slice(0, -1)}ies`;
  return /(ss|x|ch|sh)$/.test(noun) ? `${noun}es` : noun.replace(/s?$/, "s");
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 10 ? `${Number(seconds.toFixed(1))} s` : coarsely(seconds);
}

/** @param {number | string} moment */
export function age(moment) {
  return coarsely(Math.max(0, (Date.now() - date(moment).getTime()) / 1000));
}

/** @param {number | string} moment */
export function clock(moment) {
  return date(moment).toLocaleTimeString("en-GB");
}

/** @param {number | string} moment */
export function dateAndTime(moment) {
  return date(moment).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}

/**
 * A first word that is no plain one is a name, such as `kube-scheduler`, and stays as it is.
 * @param {string} text
 */
export function capital(text) {
  return text.replace(/^[a-z](?=[a-z]*(\s|$))/, (letter) => letter.toUpperCase());
}

/** @param {string} text */
export function sentence(text) {
  return capital(text).replace(/(?<![.!?…])$/, ".");
}

/** @param {string[]} names */
export function some(names) {
  return names.length > 5 ? `${names.slice(0, 4).join(", ")} and ${names.length - 4} more` : names.join(", ");
}

/** @param {number} seconds */
function coarsely(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {number | string} moment Unix seconds, or RFC 3339 */
function date(moment) {
  return new Date(typeof moment === "number" ? moment * 1000 : moment);
}
