// Tasks as bars, one track for each worker. Bars that overlap go in separate lanes.

import { h } from "./dom.js";
import { duration, elapsed, empty, number, state, taskLink } from "./parts.js";

const MOST_LANES = 8;
// As shares of the width: the least that can be clicked, and the least that has room for a name.
const NARROWEST = 0.005;
const LABELLED = 0.05;

export function timeline(tracks, now, seconds) {
  if (!tracks.some((track) => track.count)) return empty(`No task has run in the last ${duration(seconds * 1000)}.`);
  const ticks = [5, 4, 3, 2, 1].map((fifths) => h("span", `−${duration(seconds * 200 * fifths)}`));
  return h(
    "div.timeline",
    tracks.map((track) => trackRow(track, now, seconds * 1000)),
    h("div.track.axis.dim", h("span"), h("div", ticks, h("span.now", "now"))),
    h("p.legend", ["running", "completed", "failed", "killed", "cancelled"].map(state)),
  );
}

function trackRow({ worker, gone, tasks, count }, now, span) {
  const place = (time) => Math.min(1, Math.max(0, 1 - (now - time) / span));
  const lanes = [];
  const bars = [];
  // Running and failed tasks take their lanes first, so that a crowd of good ones can't push them out.
  const rank = (task) => (!task.endedAt ? 0 : task.state === "completed" ? 2 : 1);
  for (const task of tasks.toSorted((a, b) => rank(a) - rank(b) || a.startedAt - b.startedAt)) {
    const left = Math.min(place(task.startedAt), 1 - NARROWEST);
    const right = Math.max(place(task.endedAt ?? now), left + NARROWEST);
    let lane = lanes.findIndex((taken) => taken.every(([from, to]) => to <= left || from >= right));
    if (lane < 0 && lanes.length < MOST_LANES) lane = lanes.push([]) - 1;
    if (lane < 0) continue;
    lanes[lane].push([left, right]);
    bars.push(bar(task, lane, left, right - left, now));
  }
  const drawn = bars.length < count ? `${bars.length} of ${number(count)} drawn` : "";
  return h(
    "div.track",
    { key: worker },
    h("div", h("p.clip", { title: worker }, worker), h("p.dim", [gone && "gone", drawn].filter(Boolean).join(", "))),
    h("div.lanes", { style: { "--lanes": Math.max(1, lanes.length) } }, bars),
  );
}

function bar(task, lane, left, width, now) {
  const title = `${task.name}: ${task.state}, ${elapsed(task, now)}`;
  const style = { "--lane": lane, left: `${100 * left}%`, width: `${100 * width}%` };
  // The same tasks are links under Sessions, so Tab need not cross hundreds of bars.
  const attributes = { key: task.id, href: taskLink(task.id), title, "aria-label": title, tabindex: -1, style };
  return h(`a.bar.${task.state}`, attributes, width > LABELLED && h("span", task.name));
}
