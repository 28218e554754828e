// Two versions of a value, line by line.

/** @import { Child } from "../dom.js" */
import { h } from "../dom.js";
import { count } from "../words.js";

/** Lines that are the same are shown this near to one that is not. */
const CONTEXT = 2;
/** Between two longer stretches, common lines are not searched for. */
const MOST_PAIRS = 1_000_000;
const MOST_ROWS = 200;

/** @typedef {{ sign: " " | "−" | "+", text: string }} Line */

/**
 * @param {string | null} before
 * @param {string | null} after
 */
export function difference(before, after) {
  const lines = compare(before?.split("\n") ?? [], after?.split("\n") ?? []);
  /** @type {Child[]} */
  const rows = [];
  let skipped = 0;
  const markSkipped = () => skipped > 0 && rows.push(h("div.skipped", {}, count(skipped, "unchanged line")));
  lines.forEach((line, position) => {
    const near = lines.slice(Math.max(0, position - CONTEXT), position + CONTEXT + 1);
    if (near.every(({ sign }) => sign === " ")) return void skipped++;
    markSkipped();
    skipped = 0;
    rows.push(row(line, lines[position + (line.sign === "−" ? 1 : -1)]));
  });
  markSkipped();
  const rest = rows.length > MOST_ROWS && h("div.skipped", {}, "The rest is left out");
  return h("div.difference", {}, rows.slice(0, MOST_ROWS), rest);
}

/**
 * @param {Line} line
 * @param {Line | undefined} neighbour what may be its other version
 */
function row({ sign, text }, neighbour) {
  if (sign === " ") return h("div.same", {}, h("span.sign", {}, sign), h("span", {}, text));
  const isPair = neighbour !== undefined && ![sign, " "].includes(neighbour.sign);
  return h(
    sign === "+" ? "ins" : "del",
    {},
    h("span.sign", {}, sign),
    h("span", {}, isPair ? marked(text, neighbour.text) : text),
  );
}

/**
 * Marks the words between those that both begin and end with.
 * @param {string} text
 * @param {string} other
 */
function marked(text, other) {
  const [words, others] = [text.split(/\b/), other.split(/\b/)];
  const [start, end] = common(words, others);
  if (start + end === 0) return text;
  const cut = words.length - end;
  return [words.slice(0, start).join(""), h("mark", {}, words.slice(start, cut).join("")), words.slice(cut).join("")];
}

/**
 * How many items both have at the start, and how many more at the end.
 * @param {string[]} one
 * @param {string[]} other
 * @returns {[number, number]}
 */
function common(one, other) {
  const most = Math.min(one.length, other.length);
  let [start, end] = [0, 0];
  while (start < most && one[start] === other[start]) start++;
  while (start + end < most && one.at(-1 - end) === other.at(-1 - end)) end++;
  return [start, end];
}

/**
 * By the longest common subsequence.
 * @param {string[]} before
 * @param {string[]} after
 */
function compare(before, after) {
  /** @type {(sign: Line["sign"], texts: string[]) => Line[]} */
  const signed = (sign, texts) => texts.map((text) => ({ sign, text }));
  const [start, end] = common(before, after);
  const [old, fresh] = [before.slice(start, before.length - end), after.slice(start, after.length - end)];
  const lines = signed(" ", before.slice(0, start));
  let [i, j] = [0, 0];
  if (old.length * fresh.length <= MOST_PAIRS) {
    const longest = subsequences(old, fresh);
    while (i < old.length && j < fresh.length) {
      const sign = old[i] === fresh[j] ? " " : longest(i + 1, j) >= longest(i, j + 1) ? "−" : "+";
      lines.push({ sign, text: (sign === "+" ? fresh[j] : old[i]) ?? "" });
      if (sign !== "+") i++;
      if (sign !== "−") j++;
    }
  }
  return lines.concat(
    signed("−", old.slice(i)),
    signed("+", fresh.slice(j)),
    signed(" ", before.slice(before.length - end)),
  );
}

/**
 * Gives the length of the longest that `one` from `i` on has in common with `other` from `j` on.
 * @param {string[]} one
 * @param {string[]} other
 */
function subsequences(one, other) {
  const width = other.length + 1;
  const table = new Uint16Array((one.length + 1) * width);
  /** @type {(i: number, j: number) => number} */
  const longest = (i, j) => table[i * width + j] ?? 0;
  for (let i = one.length - 1; i >= 0; i--) {
    for (let j = other.length - 1; j >= 0; j--) {
      table[i * width + j] =
        one[i] === other[j] ? longest(i + 1, j + 1) + 1 : Math.max(longest(i + 1, j), longest(i, j + 1));
    }
  }
  return longest;
}
