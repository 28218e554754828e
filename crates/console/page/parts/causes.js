// A finding of `why`: what is wrong, the way down to it, and what to do.

/** @import { Child } from "../dom.js" */
/** @import { Cause, Link } from "../types.js" */
import { h } from "../dom.js";
import { age, capital, number, sentence, some } from "../words.js";
import { named } from "./state.js";

const OUTLOOKS = { no: "Waiting will not help", maybe: "Waiting may help", yes: "Waiting will help" };

/** @param {Cause} cause */
export function cause({ message, advice, since, waitingHelps, chain }) {
  // Commands come between backticks. A full stop after one could be left on a line of its own.
  const pieces = advice.replace(/`\.$/, "`").split("`");
  const steps = pieces.map((text, position) => (position % 2 ? h("code", {}, text) : text));
  return h(
    "div.cause",
    {},
    h(
      "div.verdict",
      {},
      h("p.message", {}, sentence(message)),
      h("p.advice", {}, steps),
      h("p.outlook", {}, OUTLOOKS[waitingHelps], since && ` · for ${age(since)}`),
    ),
    h("ol.chain", { "aria-label": "The way to the cause" }, chain.map(link)),
  );
}

/**
 * What is being waited for, when nothing is wrong.
 * @param {Cause[]} causes
 */
export function step([first]) {
  const words = first?.reason === "InProgress" ? first.chain[0]?.state : first?.message;
  return capital(words ?? "");
}

/**
 * @param {{ unreadable: string[], error: string | null }} answer
 * @returns {Child}
 */
export function doubts({ unreadable, error }) {
  if (error) return h("p.doubt", {}, `Causes cannot be told: ${error}.`);
  return (
    unreadable.length > 0 && h("p.doubt", {}, `A cause may be missing, since ${some(unreadable)} could not be read.`)
  );
}

/** @param {Link} link */
function link(link) {
  const others = link.count > 1 && h("span.others", {}, ` and ${number(link.count - 1)} more`);
  return h("li", {}, named(link), others, h("span.how", {}, link.state));
}
