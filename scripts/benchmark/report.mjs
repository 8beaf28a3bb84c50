// Prints measurements as Markdown tables.
import { median } from "./bench.mjs";

/**
 * @typedef {object} Table
 * @property {string[]} headings The first is also the table's name.
 * @property {[name: string, measure: () => Promise<string[]>][]} rows Each measurement gives the rest of its row.
 */

/** @param {number} value */
export const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

/**
 * The median, with the least and the most in brackets.
 * @param {number[]} samples
 * @param {string} unit
 */
export function summary(samples, unit) {
  const [least, most] = [figure(Math.min(...samples)), figure(Math.max(...samples))];
  return `${figure(median(samples))} ${unit}${least === most ? "" : ` (${least}–${most})`}`;
}

/**
 * The cells for two sets of samples, and for the first divided by the second.
 * @param {number[]} first
 * @param {number[]} second
 * @param {string} unit
 */
export const compared = (first, second, unit) => [
  summary(first, unit),
  summary(second, unit),
  figure(median(first) / median(second)),
];

/**
 * @param {Table} table
 * @param {RegExp} wanted
 */
export async function printTable({ headings, rows }, wanted) {
  const chosen = rows.filter(([name]) => wanted.test(`${headings[0]}: ${name}`));
  if (!chosen.length) return;
  console.log(`\n| ${headings.join(" | ")} |\n${"|---".repeat(headings.length)}|`);
  for (const [name, measure] of chosen) console.log(`| ${[name, ...(await measure())].join(" | ")} |`);
}
