// One task: how it stands, its result, and its log as it grows.

import { address } from "./api.js";
import { killButton } from "./buttons.js";
import { h } from "./dom.js";
import { card, dollars, elapsed, empty, number, sentence, sessionLink, state, taskLink } from "./parts.js";

export function taskPage(data) {
  const { task, headline, stopping, answer, log } = data;
  const whole = h("a", { href: address("log", { id: task.id }), target: "_blank" }, "Open as plain text");
  const pane = h("pre.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" }, log);
  return [
    h("a.back", { href: "#" }, "← Overview"),
    h(
      "section.card.task",
      { key: task.id },
      h("header", h("h1", task.name || task.id), state(stopping ? "stopping" : task.state), !task.endedAt && killButton(task)),
      headline && h(`p.headline.${task.state}`, { role: "status" }, task.endedAt ? headline : sentence(headline)),
      facts(data),
    ),
    answer && card("Answer", null, h("pre", answer)),
    card("Log", log && whole, log ? pane : empty(task.endedAt ? "It printed nothing." : "No output yet.")),
  ];
}

function facts({ task, now, user, command, cwd, usage }) {
  const time = (at) => at && new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const known = {
    Id: h("code", task.id),
    Session: h("a", { href: sessionLink(task.session) }, task.session),
    Parent: task.parent && h("a", { href: taskLink(task.parent) }, task.parent),
    Agent: task.agent,
    Model: usage?.model,
    Tokens: usage?.outputTokens && `${number(usage.inputTokens)} in, ${number(usage.outputTokens)} out`,
    Cost: dollars(task.cost),
    User: user,
    Queue: task.queue,
    Worker: task.worker && `${task.worker} on ${task.host}`,
    Launched: time(task.createdAt),
    [task.startedAt ? "Run time" : "Waited"]: elapsed(task, now),
    Result: task.owed && "not yet in its session",
  };
  const wide = { Directory: cwd, [task.kind === "subagent" ? "Prompt" : "Command"]: command };
  const entries = (table, make) => Object.entries(table).filter(([, value]) => value).map(make);
  return h(
    "dl.facts",
    entries(known, ([name, value]) => h("div", h("dt.dim", name), h("dd", value))),
    entries(wide, ([name, value]) => h("div.wide", h("dt.dim", name), h("dd", h("pre", value)))),
  );
}
