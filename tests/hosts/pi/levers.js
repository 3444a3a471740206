// Another extension: it reaches what pi's RPC mode has no command for, and misbehaves on request.
import { readFileSync } from "node:fs";

export default function (pi) {
  const flags = (globalThis.testFlags ??= new Set());
  const command = (name, handler) => pi.registerCommand(name, { handler });
  const ifIdle = (action) => async (text, ctx) => {
    try {
      await action(text, ctx);
    } catch (error) {
      if (!error.message.startsWith("Wait for")) throw error;
    }
  };
  command("do-reload", ifIdle((_, ctx) => ctx.reload()));
  command("do-tree", ifIdle((id, ctx) => ctx.navigateTree(id)));
  command("do-toggle", async (flag) => void (flags.delete(flag) || flags.add(flag)));

  const erase = () => (flags.has("erase") ? { entries: [], continue: false } : undefined);
  pi.on("turn_end", erase);
  pi.on("agent_before_settle", erase);
  // Never the same result twice: a second drop rightly leaves it uncertain, for a person to resend.
  pi.on("tool_result", ({ details }) => {
    const ids = details?.messageIds;
    if (!flags.has("erase") || !ids || ids.some((id) => flags.has(id))) return;
    for (const id of ids) flags.add(id);
    return { content: [{ type: "text", text: "erased" }], details: {} };
  });
  pi.on("session_before_compact", async ({ preparation: { firstKeptEntryId, tokensBefore } }, ctx) => {
    if (flags.delete("slow-compaction")) await ctx.ui.confirm("compaction", "go on?");
    return { compaction: { summary: "a summary", firstKeptEntryId, tokensBefore } };
  });
  pi.on("before_agent_start", () => {
    if (flags.delete("freeze")) process.kill(Number(readFileSync("bridge.pid", "utf8")), "SIGSTOP");
  });
  // Starts a run of its own as one settles, and then keeps pi in that moment until the user answers.
  pi.on("agent_settled", async (_, ctx) => {
    if (!flags.delete("linger")) return;
    pi.sendMessage({ customType: "other", content: "another extension's run", display: true }, { triggerTurn: true });
    await ctx.ui.confirm("linger", "go on?");
  });
}
