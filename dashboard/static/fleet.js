// The overview's side column: Relay's messages, workers, queues and schedules.

import { messageButtons } from "./buttons.js";
import { h } from "./dom.js";
import { ago, card, duration, empty, number, sessionLink, state, taskLink } from "./parts.js";

const POOLS = { own: "own machine", shell: "shared shell", agent: "subagents" };

const list = (items, ifNone) => (items.length ? h("ul.items", items) : empty(ifNone));

export function relayCard({ messages, messageCount, now }) {
  const item = (message) =>
    h(
      "li",
      { key: `${message.session} ${message.id}` },
      h(
        "p.line",
        message.task ? h("a.clip", { href: taskLink(message.task) }, message.name) : h("span.clip", message.name),
        state(message.state),
      ),
      h(
        "p.dim",
        `${message.role} for `,
        h("a", { href: sessionLink(message.session) }, message.sessionLabel),
        `, ${ago(message.sentAt, now)}${message.why ? `: ${message.why}` : ""}`,
      ),
      messageButtons(message),
    );
  const rest = messageCount - messages.length;
  return card(
    "Relay",
    null,
    list(messages.map(item), "No message is held or uncertain."),
    rest > 0 && empty(`${number(rest)} more: see \`pitasks relay\`.`),
  );
}

export function workersCard({ workers }) {
  const meter = (worker, [name, used, size]) => {
    const label = worker.oneCap ? "slots" : POOLS[name];
    return h(
      "p.pool",
      h("span.dim", label),
      h("progress", { value: used, max: size, "aria-label": `${label} in use` }),
      h("span.figure", `${used} / ${size}`),
    );
  };
  const item = (worker) =>
    h(
      "li",
      { key: worker.name },
      h("p.line", h("b.clip", { title: worker.name }, worker.name), state(worker.state)),
      h("p.dim", `${number(worker.running)} running on ${worker.host}`),
      worker.pools.map((pool) => meter(worker, pool)),
    );
  return card("Workers", null, list(workers.map(item), "None. Start one with `pitasks-worker`."));
}

export function queuesCard({ queues }) {
  const row = ({ name, queued, workers, free }) =>
    h(
      workers ? "tr" : "tr.unserved",
      { key: name },
      h("th.clip", { scope: "row", title: name }, name),
      [queued, workers, free].map((value) => h("td.figure", number(value))),
    );
  const head = h("tr.dim", h("th", "name"), ["queued", "workers", "free slots"].map((name) => h("th.figure", name)));
  const table = h("table", h("thead", head), h("tbody", queues.map(row)));
  return card("Queues", null, queues.length ? table : empty("No queue has a task or a worker."));
}

export function schedulesCard({ schedules, now }) {
  const next = ({ nextAt }) => (!nextAt ? "paused" : nextAt - now < 1000 ? "due" : `in ${duration(nextAt - now)}`);
  const item = (schedule) =>
    h(
      "li",
      { key: schedule.id },
      h("p.line", h("b.clip", schedule.name), schedule.failing ? state("failing") : h("span.figure", next(schedule))),
      h(
        "p.dim",
        `${schedule.when} · ${number(schedule.runs)} fired`,
        schedule.skips > 0 && `, ${number(schedule.skips)} skipped`,
        schedule.lastTask && [" · ", h("a", { href: taskLink(schedule.lastTask) }, "last run")],
      ),
    );
  return card("Schedules", null, list(schedules.map(item), "None. Add one with `pitasks cron add`."));
}
