// pi-memory in OpenCode: hands each event to `pi-memory hook opencode`, and carries out the reply. The rules are all in Python.
import { execFile } from "node:child_process";

const HOOK_MS = 10_000;
const OUR_TOOL = /^pi-memory_memory_/;
const ACTING = ["bash", "read", "edit", "write"];

/** `program` and `tools` come from the loader that `pi-memory install opencode` writes. */
export function attach({ client, directory }, { program, tools }) {
  if (process.env.PI_MEMORY_HELPER_CHILD) return {};
  const sessions = new Map();
  let merged;

  /** Send one event, after the session's earlier ones. It never fails, since that would fail the turn. */
  function send(id, name, fields = async () => ({})) {
    if (!sessions.has(id)) {
      sessions.set(id, { cap: "", last: Promise.resolve() });
      if (name !== "deleted") void send(id, "start");
    }
    const session = sessions.get(id);
    const exchange = async () => {
      session.parent ??= (await client.session.get({ path: { id } })).data?.parentID ?? "";
      const about = { hook_event_name: name, session_id: session.parent || id, agent_id: session.parent && id, cwd: directory };
      const reply = JSON.parse(await run({ ...about, ...session.model, ...(await fields()) }));
      session.cap = reply.cap;
      if (reply.notice) client.tui.showToast({ body: { message: reply.notice, variant: "info" } }).catch(() => {});
      return reply.context;
    };
    return (session.last = session.last.then(exchange).catch(() => ""));
  }

  function run(event) {
    return new Promise((resolve) => {
      const options = { timeout: HOOK_MS, windowsHide: true, maxBuffer: 2 ** 24 };
      const child = execFile(program[0], [...program.slice(1), "hook", "opencode"], options, (_, output) => resolve(output));
      child.stdin.on("error", () => {}).end(JSON.stringify(event));
    });
  }

  async function lastReply(id) {
    const last = (await client.session.messages({ path: { id }, query: { limit: 1 } })).data.at(-1);
    return { last_assistant_message: last.info.finish === "stop" && !last.info.summary ? typed(last.parts) : "" };
  }

  return {
    async config(config) {
      merged = config;
      if (tools) config.mcp = { "pi-memory": { type: "local", command: [...program, "mcp"] }, ...config.mcp };
    },
    async "chat.message"({ sessionID }, { message, parts }) {
      const text = await send(sessionID, "prompt", async () => ({ prompt: typed(parts) }));
      sessions.get(sessionID).model = { provider: message.model?.providerID, model: message.model?.modelID, providers: merged && (merged.provider ?? {}) };
      if (text && parts.at(-1)?.id) parts.push({ id: `${parts.at(-1).id}m`, sessionID, messageID: message.id, type: "text", synthetic: true, text });
    },
    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      await sessions.get(sessionID)?.last;
      if (sessions.get(sessionID)?.cap) system.push(sessions.get(sessionID).cap);
    },
    async "shell.env"({ sessionID }, { env }) {
      if (sessionID) env.OPENCODE_SESSION_ID = sessionID;
    },
    async "tool.execute.before"({ tool, sessionID }, { args }) {
      if (OUR_TOOL.test(tool)) await send(sessionID, "calling", async () => ({ tool_name: tool, tool_input: args }));
    },
    async "tool.execute.after"({ tool, sessionID, args }, result) {
      if (!ACTING.includes(tool)) return;
      const text = await send(sessionID, "tool", async () => ({ tool_name: tool, tool_input: args, error: result.metadata?.exit ? result.output : "" }));
      if (text) result.output += `\n${text}`;
    },
    async event({ event: { type, properties } }) {
      const id = properties?.sessionID ?? properties?.info?.id;
      if (type === "session.compacted") await send(id, "compacted");
      if (type === "session.idle" && sessions.has(id)) await send(id, "reply", () => lastReply(id));
      if (type === "session.deleted" && !properties.info.parentID) await send(id, "deleted").then(() => sessions.delete(id));
    },
    // OpenCode does not wait for `event`, so a one-shot run would exit before its reply was sent.
    async dispose() {
      await Promise.all([...sessions.keys()].map((id) => send(id, "end")));
    },
  };
}

const typed = (parts) => parts.flatMap((part) => (part.type === "text" && !part.synthetic && !part.ignored ? [part.text] : [])).join("\n");
