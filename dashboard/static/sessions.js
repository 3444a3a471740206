// A session with its tree of tasks.

import { killButton } from "./buttons.js";
import { h } from "./dom.js";
import { ago, dollars, elapsed, number, sessionLink, state, taskLink } from "./parts.js";

export function sessionPage({ session, now }) {
  const rest = session.more > 0 && h("p.more", `${number(session.more)} more are queued behind these.`);
  return [h("a.back", { href: "#" }, "← Overview"), h("div.card", sessionBlock(session, now, rest))];
}

export function sessionInBrief(session, now) {
  const link = h("a", { href: sessionLink(session.id) }, `${number(session.more)} more`);
  return sessionBlock(session, now, session.more > 0 && h("p.more", link));
}

function sessionBlock(session, now, footer) {
  const count = (value, word, title) => value > 0 && h("span", { title }, h("b", number(value)), ` ${word}`);
  return h(
    "article.session",
    { key: session.id },
    h(
      "header",
      h("h3.clip", h("a", { href: sessionLink(session.id), title: session.id }, session.label)),
      session.state !== "open" && h(`span.tag.${session.state}`, session.state),
      h(
        "p.counts",
        count(session.running, "running"),
        count(session.queued, "queued"),
        count(session.pending, "pending", "The model's own launches whose results are still to come"),
        count(session.unread, "unread", "Messages that no reader has taken"),
        session.cost != null && h("b", dollars(session.cost)),
      ),
      session.about && h("p.about.dim.clip", session.about.join(" · ")),
    ),
    h("ul.tasks", session.tasks.map(([depth, task]) => taskRow(task, depth, now))),
    footer,
  );
}

function taskRow(task, depth, now) {
  const tags = [task.agent === task.name ? "subagent" : task.agent, task.persistent && "persistent", task.owed && "undelivered"].filter(Boolean);
  return h(
    task.endedAt ? "li.ended" : "li",
    { key: task.id },
    state(task.state),
    h(
      depth ? "span.name.child" : "span.name",
      { style: { "--depth": Math.min(depth, 6) } },
      h("a.clip", { href: taskLink(task.id), title: `${task.name} (${task.id})` }, task.name || task.id),
      tags.map((tag) => h("span.tag", tag)),
    ),
    h("span.where.dim.clip", task.host ?? (task.endedAt ? "" : task.blocked ? "after another task" : `for ${task.queue}`)),
    h("span.cost.figure", dollars(task.cost)),
    h("span.time.figure", elapsed(task, now)),
    h("span.last.dim.figure", task.endedAt ? ago(task.endedAt, now) : killButton(task)),
  );
}
