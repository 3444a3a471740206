// pitasks for pi: a pipe between pi and a Python bridge, which declares the tools and makes every decision.
// Messages never enter pi's steer or follow-up queue, which Esc empties without a word: the bridge holds them,
// and they are appended while pi is idle or stands at a boundary.
import { spawn } from "node:child_process";
import { Box, Text } from "@earendil-works/pi-tui";
import { limits, trials, tryGates } from "./limits.js";

const PING_MS = 2000;
const SILENT_PINGS = 8; // counted, not timed, so that a machine's sleep is no hang
const BOUNDARY_MS = 3000; // the longest that pi stands still for the bridge
const CANCEL_MS = 500;
const TICK_MS = 25;
const PROMPT_MS = 1000;
const TRIES = 4; // bridges that fail in a row before a one-shot run stops waiting
const PREVIEW_LINES = 8;
const MESSAGE_TYPES = [
  "background-task-notification", "subagent_result", "subagent_ping", "task_event", "peer_message",
];
const TOOL_NAMES = /^(bg_|subagent|cron_manage|peer_)/;
const LOST = "Error: pitasks' bridge stopped during this call. Tasks run on, and results come as messages. " +
  "Check bg_status before you repeat a launch.";

// By session id. It outlives a reload, as the session's incarnation must.
const memories = (globalThis[Symbol.for("pitasks/pi:v1")] ??= new Map());

class Bridge {
  pending = new Map();
  lastId = 0;
  silent = 0;
  errors = "";

  constructor(python, cwd, onLine, onExit) {
    // Detached, so that the terminal's signals leave it alive to close the session.
    this.child = spawn(python, ["-P", "-m", "pitasks.hosts.pi"], { cwd, detached: true });
    let rest = "";
    this.child.stdout.setEncoding("utf8").on("data", (text) => {
      const lines = (rest + text).split("\n");
      rest = lines.pop();
      this.silent = 0;
      for (const line of lines) if (line.startsWith('{"type"')) this.take(JSON.parse(line), onLine);
    });
    this.child.stderr.setEncoding("utf8").on("data", (text) => (this.errors = (this.errors + text).slice(-2000)));
    this.child.stdin.on("error", () => {});
    this.child.on("error", (error) => (this.errors = error.message));
    this.exited = new Promise((resolve) => this.child.on("close", (code, signal) => {
      clearInterval(this.watchdog);
      onExit(signal ?? (this.errors.trim().split("\n").pop() || `exit code ${code}`));
      for (const settle of this.pending.values()) settle();
      resolve();
    }));
    const check = () => (++this.silent > SILENT_PINGS ? this.kill() : this.send({ type: "ping" }));
    this.watchdog = setInterval(check, PING_MS).unref();
  }

  take(line, onLine) {
    const settle = line.type === "reply" && this.pending.get(line.id);
    if (settle) settle(line);
    else onLine(line);
  }

  send(line) {
    this.child.stdin.write(`${JSON.stringify(line)}\n`);
  }

  // Gives the reply, or nothing if the bridge died or was late. `use` runs on it before any later line is read.
  ask(line, { timeout, signal, use } = {}) {
    const id = ++this.lastId;
    return new Promise((resolve) => {
      let timer = timeout && setTimeout(() => settle(), timeout);
      const cancel = () => {
        this.send({ type: "cancel", request: id });
        timer ||= setTimeout(() => settle(), CANCEL_MS);
      };
      const settle = (reply) => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", cancel);
        this.pending.delete(id);
        if (reply) use?.(reply);
        resolve(reply);
      };
      this.pending.set(id, settle);
      this.send({ ...line, id });
      if (signal?.aborted) cancel();
      else signal?.addEventListener("abort", cancel);
    });
  }

  kill() {
    this.child.kill("SIGKILL");
    return this.exited;
  }

  // It ends by itself once it has closed the session.
  leave() {
    this.child.stdin.end();
    for (const handle of [this.child, this.child.stdout, this.child.stderr]) handle.unref();
  }
}

// pi would read a task's output as Markdown, and show all of it.
function draw({ content, details }, { expanded, outputPad, keyHint }, theme) {
  const [headline, ...rest] = content.split("\n");
  const body = /^<(task-output|peer-message)>$/.test(rest[0]) ? rest.slice(1, -1) : rest;
  const colours = { completed: "success", failed: "error", aborted: "warning" };
  const colour = colours[details?.result?.outcome?.kind] ?? "customMessageLabel";
  const text = new Text(theme.fg("toolOutput", body.join("\n")), 0, 0);
  const render = (width) => {
    const lines = body.length ? text.render(width) : [];
    const hidden = expanded ? 0 : lines.length - PREVIEW_LINES;
    if (hidden <= 1) return lines;
    const hint = `${theme.fg("muted", `... (${hidden} more lines,`)} ${keyHint("app.tools.expand", "to expand)")}`;
    const note = new Text(hint, 0, 0).render(width);
    // A command's last lines say how it went. An agent's first ones do.
    const isCommand = details?.result?.kind === "shell-task";
    return isCommand ? [...note, ...lines.slice(hidden)] : [...lines.slice(0, -hidden), ...note];
  };
  const box = new Box(outputPad, 1, (line) => theme.bg("customMessageBg", line));
  box.addChild(new Text(theme.fg(colour, theme.bold(headline)), 0, 0));
  box.addChild({ render, invalidate: () => text.invalidate() });
  return box;
}

export default function (pi, options) {
  const { python } = options;
  const parents = new Map(); // a nested call's id -> the id of the call that made it
  let ctx; // set only while this copy serves a session: pi's objects throw once they are stale
  let memory, bridge, leaf, declared, restart, idleWatch, promptedAt, nested = [];
  let failures = 0, isBusy = false, isRunning = false, isLeaving = false, owesWake = false;

  const isOneShot = () => ctx.mode === "print" || ctx.mode === "json";
  // A prompt is not yet a run while pi checks it, and pi would refuse it if a run of ours started first.
  const isPrompted = () => Date.now() - promptedAt < PROMPT_MS;
  const tellUser = (text, level) => (ctx.hasUI ? ctx.ui.notify(text, level) : console.error(text));
  const on = (name, handler) => pi.on(name, (event) => ctx && handler(event));

  // Every line says which messages have become entries of the active branch since the last.
  function line(type, fields) {
    const placed = [];
    let entry = ctx.sessionManager.getLeafEntry();
    const newest = entry?.id ?? null;
    for (; entry && entry.id !== leaf; entry = entry.parentId && ctx.sessionManager.getEntry(entry.parentId)) {
      const ids = (entry.message?.details ?? entry.details ?? entry.data)?.messageIds;
      if (Array.isArray(ids)) placed.push(...ids.filter((id) => typeof id === "string"));
    }
    const rewound = !entry && leaf !== null;
    leaf = newest;
    return { type, placed, rewound, provider: ctx.model?.provider, model: ctx.model?.id, ...fields };
  }

  const tell = (type, fields) => ctx && bridge?.send(line(type, fields));
  const ask = async (type, fields, how) => ctx && bridge?.ask(line(type, fields), how);

  function start() {
    if (bridge) return;
    clearTimeout(restart);
    leaf = undefined;
    const started = (bridge = new Bridge(python, ctx.cwd, (said) => bridge === started && ctx && hear(said), (why) => {
      if (bridge !== started) return;
      bridge = undefined;
      if (!ctx) return;
      if (!failures) tellUser(`pitasks: its bridge stopped (${why}). Restarting it; tasks run on.`, "warning");
      ctx.ui.setStatus("pitasks", "tasks: unavailable");
      const longest = declared ? 1000 : 30000; // only a bridge that has worked can have results waiting
      restart = setTimeout(() => ctx && start(), Math.min(longest, 100 * (2 ** failures++ - 1))).unref();
    }));
    const manager = ctx.sessionManager;
    const hello = {
      session: manager.getSessionId(), name: manager.getSessionName(), cwd: ctx.cwd, mode: ctx.mode, pid: process.pid,
      isNew: memory.isNew, isBusy: isBusy || Boolean(memory.deferred), kept: memory.kept, inHand: memory.inHand,
    };
    memory.isNew = false;
    return ask("hello", { hello }, { use: (reply) => ctx && declare(reply) });
  }

  function hear(said) {
    if (said.type === "offer") offer(said);
    else if (said.type === "reply" && said.messages) tell("refused", { ids: said.ids }); // pi has moved on
    else if (said.type === "notify") tellUser(said.text, said.level);
    else if (said.type === "status") ctx.ui.setStatus("pitasks", said.text || undefined);
    else if (said.type === "keep") keep(said);
    else if (said.type === "pong") failures = 0;
  }

  function keep({ kept, usage }) {
    memory.kept = kept;
    if (usage) pi.appendUsage(usage);
  }

  // Delivery

  function offer({ messages, ids, wake }) {
    if (isLeaving) return tell("refused", { ids }); // pi is idle, but a run would cross into its next runtime
    if (!ctx.isIdle() || isBusy || isPrompted()) {
      tell("refused", { ids });
      return watchForIdle();
    }
    messages.forEach((message, index) => pi.sendMessage(message, { triggerTurn: wake && index === ids.length - 1 }));
    memory.inHand.push(...ids);
    // While another extension handles the end of the last run, pi puts ours off.
    if (wake && ctx.isIdle()) memory.deferred = ids.at(-1);
    tell("accepted", { ids, goesOn: wake });
    if (wake) watchForIdle();
  }

  // Compaction, a branch summary and a run that fails to start all end with no event at which pi is idle.
  function watchForIdle() {
    if (!isRunning) idleWatch ??= setInterval(() => ctx?.isIdle() && !isPrompted() && idle(false), TICK_MS).unref();
  }

  function stopWatching() {
    clearInterval(idleWatch);
    idleWatch = undefined;
  }

  function idle(aborted) {
    if (memory.deferred) return;
    stopWatching();
    tell("idle", { aborted });
    [isBusy, memory.inHand] = [false, []];
  }

  // pi appends these before its next model call. Unlike a boundary's `entries`, no later extension can erase them.
  function place({ messages, ids }) {
    if (!ctx || !messages) return;
    if (ctx.signal?.aborted) return tell("refused", { ids });
    for (const message of messages) pi.sendMessage(message, { triggerTurn: false });
    memory.inHand.push(...ids);
    tell("accepted", { ids });
  }

  function boundary(type, takes, fields) {
    if (type !== "run_start" && !memory.deferred) memory.inHand = [];
    if (memory.deferred) return;
    return takes ? ask(type, fields, { timeout: BOUNDARY_MS, use: place }) : void tell(type, fields);
  }

  async function hold(signal) {
    for (let tries = 0; ctx && !signal?.aborted && tries < TRIES; tries++) {
      start();
      const reply = await ask("hold", {}, { signal, use: place });
      if (reply) return reply;
    }
  }

  function continueFor(reply) {
    if (!reply?.wake) return;
    owesWake = true;
    return { continue: true };
  }

  on("input", (event) => void (promptedAt = event.streamingBehavior ? undefined : Date.now()));

  on("before_agent_start", async (event) => {
    const byUser = event.messageType === "user", ids = event.message?.details?.messageIds;
    if (ids?.[0] === memory.deferred) memory.deferred = undefined;
    [isBusy, promptedAt] = [true, undefined];
    watchForIdle();
    await boundary("run_start", !ids, { byUser });
  });

  on("agent_start", () => {
    isRunning = true;
    stopWatching();
  });

  on("turn_start", () => void (owesWake = false));

  // The entry exists only after this event.
  on("message_end", ({ message }) => void (message.details?.messageIds && setImmediate(() => tell("entries"))));

  on("turn_end", async (event) => {
    const takes = event.outcome === "completed" && !ctx.signal?.aborted;
    const goesOn = event.toolResults.length > 0 || event.context.pendingMessages.length > 0 || event.continue;
    await boundary("turn_end", takes && goesOn);
    // A one-shot run waits here, as the last point at which an abort or a SIGTERM can still reach us.
    if (takes && !goesOn && ctx && isOneShot()) return continueFor(await hold(ctx.signal));
  });

  on("agent_before_settle", async ({ outcome }) =>
    continueFor(await boundary("run_end", outcome === "completed" && !isOneShot())));

  on("agent_settled", ({ aborted }) => {
    // A later extension took back our `continue`, so the model has not seen what was placed.
    if (owesWake && !aborted) {
      const nudge = { customType: "pitasks", content: "New messages are above.", display: false };
      pi.sendMessage(nudge, { triggerTurn: true });
    }
    [owesWake, isRunning] = [false, false];
    idle(aborted);
  });

  on("session_tree", () => void tell("entries"));
  on("session_info_changed", ({ name }) => void tell("renamed", { text: name ?? "" }));

  // Tools and commands

  // In the terminal "No" comes first, since the question can open under someone who is about to press Enter.
  const allows = async (question, signal) =>
    ctx.mode === "tui"
      ? (await ctx.ui.select(question, ["No", "Yes"], { signal })) === "Yes"
      : ctx.ui.confirm("pitasks", question, { signal });

  async function execute(name, call, args, signal, _onUpdate, toolCtx) {
    const parent = parents.get(call);
    const fields = { name, call, parent, arguments: args, canAsk: ctx.hasUI, limits: await limits(pi, toolCtx) };
    const how = { signal, use: (reply) => memory.inHand.push(...(reply.ids ?? [])) };
    let reply;
    // The bridge does nothing until it has each answer that it needs.
    while (ctx && !signal?.aborted) {
      start();
      reply = await ask("call", fields, how);
      if (reply?.gate) for (const line of reply.gate) fields.limits.verdicts.push(await tryGates(toolCtx, call, line));
      else if (reply?.setup) fields.allowsSetup = await allows(reply.setup, signal);
      else if (reply?.question && (await allows(reply.question, signal))) fields.confirmed = true;
      else break;
      reply = undefined;
    }
    reply ??= { text: signal?.aborted ? "The call was cancelled. No task was stopped." : LOST, isError: true };
    const details = { ...reply.details };
    // A nested call's reply is no entry, so its results count as placed when the outer call succeeds.
    if (reply.ids?.length && parent) nested.push({ call, ids: reply.ids });
    else if (reply.ids?.length) details.messageIds = reply.ids;
    return { content: [{ type: "text", text: reply.text }], details, isError: reply.isError };
  }

  on("tool_execution_start", ({ toolCallId, parentToolCallId }) => {
    if (parentToolCallId) parents.set(toolCallId, parentToolCallId);
  });

  on("pitasks", () => {}); // never sent: it tells our `tool_call` handlers from a gate's

  on("tool_call", async (event) => {
    const { toolName: name, input, parentToolCallId: parent } = event;
    if (trials.has(event)) return;
    if (options.declared) start(); // a subagent's bridge starts at its first tool call
    if (name !== "bash") return void tell("tool_call", { name });
    const goesOn = pi.getActiveTools().includes("bg_run");
    const fields = { name, text: String(input.command), parent, goesOn };
    const reply = await ask("tool_call", fields, { timeout: BOUNDARY_MS });
    if (reply?.block) return { block: true, reason: reply.block };
  });

  on("tool_execution_end", ({ toolCallId, toolName: name, isError }) => {
    if (!parents.delete(toolCallId)) {
      const isInside = ({ call }) => call.startsWith(`${toolCallId}/`);
      const messageIds = nested.filter(isInside).flatMap(({ ids }) => ids);
      nested = nested.filter((one) => !isInside(one));
      if (messageIds.length && !isError) pi.appendEntry("pitasks", { messageIds });
    }
    tell("tool_end", { name, failed: isError });
  });

  async function command(name, text) {
    start();
    const reply = (await ask("command", { name, text })) ?? { text: "Cut short; see /tasks.", isError: true };
    if (ctx) tellUser(reply.text, reply.isError ? "error" : "info");
  }

  function declare({ tools, commands }) {
    if (declared) return;
    declared = true;
    for (const tool of tools) pi.registerTool({ ...tool, execute: (...given) => execute(tool.name, ...given) });
    for (const [name, description] of Object.entries(commands)) {
      pi.registerCommand(name, { description, handler: (text) => command(name, text) });
    }
  }

  // After a reload pi draws the conversation again before `session_start`, so these can't wait for the bridge.
  for (const type of MESSAGE_TYPES) pi.registerMessageRenderer(type, draw);
  pi.registerToolRenderer((name, next) => next() ?? (TOOL_NAMES.test(name) ? {} : undefined));

  // Lifetime

  pi.on("session_start", async (_, context) => {
    const id = context.sessionManager.getSessionId();
    if (!memories.has(id)) memories.set(id, { isNew: true, kept: {}, inHand: [] });
    memory = memories.get(id);
    if (memory.isServed) return; // by another copy of this extension
    [memory.isServed, ctx, isLeaving, isBusy] = [true, context, false, !context.isIdle()];
    if (isBusy) watchForIdle();
    if (options.declared) declare(options.declared);
    else await start();
  });

  on("session_shutdown", async ({ reason }) => {
    isLeaving = true;
    if (memory.kept.incarnation && reason !== "reload") start();
    const last = bridge, id = ctx.sessionManager.getSessionId();
    clearInterval(last?.watchdog);
    await ask("shutdown", { text: reason }, { timeout: BOUNDARY_MS });
    ctx.ui.setStatus("pitasks", undefined);
    [ctx, bridge, memory.isServed] = [undefined, undefined, false];
    stopWatching();
    clearTimeout(restart);
    if (reason === "reload") return last?.kill(); // two bridges must never serve one session
    memories.delete(id);
    last?.leave();
  });
}
