// The first page.

import { h } from "./dom.js";
import { queuesCard, relayCard, schedulesCard, workersCard } from "./fleet.js";
import { card, dollars, duration, empty, number, sentence } from "./parts.js";
import { sessionInBrief } from "./sessions.js";
import { timeline } from "./timeline.js";

const WINDOWS = [60, 300, 900, 3600, 21600];

/** What the user has chosen to see. It is sent with each request. */
export const view = { search: "", limit: 30, window: 300 };

function choose(change) {
  Object.assign(view, change);
  dispatchEvent(new Event("acted"));
}

export function overviewPage(data) {
  return [
    tiles(data),
    data.attention.length > 0 && attentionCard(data),
    card("Timeline", windowButtons(), timeline(data.timeline, data.now, view.window)),
    h(
      "div.columns",
      { key: "columns" },
      sessionsCard(data),
      h("div.side", [relayCard, queuesCard, workersCard, schedulesCard].map((make) => make(data))),
    ),
  ];
}

function tiles({ running, queued, workers, attention, cost }) {
  const tile = (label, value, tone = "") => h(`div.card${tone}`, h("dt.dim", label), h("dd", value));
  return h(
    "dl.tiles",
    tile("Running", number(running)),
    tile("Queued", number(queued)),
    tile("Workers", number(workers.length)),
    tile("Needs attention", number(attention.length), attention.length ? ".alarm" : ""),
    tile("Cost", dollars(cost) || "–"),
  );
}

function attentionCard({ attention }) {
  const items = attention.map(([what, why]) => h("li", h("b", what), " ", sentence(why)));
  return h("section.card.attention", { key: "attention", "aria-label": "Needs attention" }, h("ul", items));
}

function windowButtons() {
  const button = (seconds) => {
    const attributes = { "aria-pressed": `${seconds === view.window}`, onclick: () => choose({ window: seconds }) };
    return h("button", attributes, duration(seconds * 1000));
  };
  return h("div.choice", { role: "group", "aria-label": "Time shown" }, WINDOWS.map(button));
}

function sessionsCard({ sessions, sessionCount, now }) {
  const search = h("input", {
    type: "search",
    value: view.search,
    placeholder: "Filter (press /)",
    "aria-label": "Filter sessions and tasks",
    oninput: (event) => choose({ search: event.target.value }),
  });
  const hint = view.search ? "Nothing matches." : "No session is open. Try `pitasks run -- 'sleep 30; echo hello'`.";
  const rest = sessionCount - sessions.length;
  const more = h("button", { onclick: () => choose({ limit: view.limit + 100 }) }, `Show more (${number(rest)} left)`);
  return card(
    "Sessions",
    search,
    sessions.length ? sessions.map((session) => sessionInBrief(session, now)) : empty(hint),
    rest > 0 && h("p.empty", more),
  );
}
