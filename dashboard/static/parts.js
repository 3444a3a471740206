// Small pieces that several views share.

import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en");

export const dollars = (value) => (value == null ? "" : `$${value.toFixed(value > 0 && value < 0.01 ? 4 : 2)}`);

export function duration(milliseconds) {
  const seconds = Math.floor(Math.max(0, milliseconds) / 1000);
  if (seconds < 1) return `${Math.max(0, milliseconds)}ms`;
  if (seconds < 60) return `${seconds}s`;
  const [large, small, size, step] = [
    ["d", "h", 86400, 3600],
    ["h", "m", 3600, 60],
    ["m", "s", 60, 1],
  ].find((unit) => seconds >= unit[2]);
  const rest = Math.floor((seconds % size) / step);
  return `${Math.floor(seconds / size)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

export const ago = (time, now) => (now - time < 1000 ? "just now" : `${duration(now - time).split(" ")[0]} ago`);

/** How long it ran, or has run, or has waited. */
export const elapsed = (task, now) => duration((task.endedAt ?? now) - (task.startedAt ?? task.createdAt));

export const state = (word) => h(`span.state.${word}`, word);

export const taskLink = (id) => `#task/${encodeURIComponent(id)}`;

export const sessionLink = (id) => `#session/${encodeURIComponent(id)}`;

/** One of our own sentences, with `commands` set as code. */
export const sentence = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

export const empty = (text) => h("p.empty", sentence(text));

export const card = (title, tools, ...body) =>
  h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), tools), body);
