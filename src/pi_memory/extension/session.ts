// Forwards a session's events to the sidecar and carries out its replies. The rules are all in Python.
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { answer, notify, textOf } from "./calls.ts";
import { compactWithExport, OURS } from "./compaction.ts";
import { type Cap, isProjectOff, queueSession, readJson, renderedCap } from "./folder.ts";
import { isNotOff, isOn, memoryFolder, setting, whyBlocked } from "./settings.ts";
import { beside, type Frame, Refusal, Sidecar } from "./sidecar.ts";
import { choose, recordSwitch, resumeChoice, wasEverOff } from "./switch.ts";

const CAP = "pi-memory-cap";
const TYPED = "pi-memory-typed";
const SEARCHES = ["grep", "find", "ls"]; // their `path` is where they look, not a file that is read
const LATE_TURNS = 3;
const MAX_TEXT = 1_000_000;
const TOOL_MS = 20_000;
const START_MS = 600_000; // the first start builds Python's environment
const DIALOG_MS = 86_400_000;

export function attach(pi: ExtensionAPI, python?: string): void {
  const subagent = (process.env.PI_MEMORY_ROOT_PID ??= String(process.pid)) !== String(process.pid);
  const folder = memoryFolder();
  const blockedAtStart = whyBlocked(); // then `folder` may be the wrong one, until a reload
  const ended = new AbortController();
  const sidecar = new Sidecar(folder, python, (call) => answer(current, call, ended.signal));
  const told = new Set<string>();
  let current: ExtensionContext;
  let budget = Math.min(Math.max(Number(setting("PREFLIGHT_BUDGET_MS") ?? setting("PREFLIGHT_TIMEOUT_MS")) || 800, 250), 1500);
  let deadline = 0;
  let unsaved: Frame[] = []; // marks of what was injected but is not in the session yet
  let started: Promise<unknown> | undefined;
  let running = false;
  let asking = false;
  let off = false; // as of the latest prompt
  let undoChoice = () => {};
  let late = 0;
  let toolMs = budget; // how long a tool's result may wait; once one has waited in vain, none does until the next prompt
  let prompt = "";
  let reply = "";
  let files: string[] = [];

  function tell(text: string, level: "info" | "warning" = "warning"): void {
    if (ended.signal.aborted || told.has(text) || (level === "info" && !current.hasUI)) return;
    told.add(text);
    notify(current, `pi-memory: ${text}`, level);
  }

  function about(ctx: ExtensionContext): Frame {
    const env = Object.entries(process.env).filter(([key]) => /^(PI_MEMORY_|OPENAI_API_KEY$|PI_CODING_AGENT_DIR$)/.test(key));
    const { sessionManager: session, model, cwd } = ctx;
    return {
      session: session.getSessionId(),
      session_file: session.getSessionFile(),
      session_name: session.getSessionName(),
      model: model && `${model.provider}/${model.id}`,
      env: Object.fromEntries(env),
      environment: process.env,
      cwd,
      subagent,
      ephemeral: process.env.PI_MEMORY_ROOT_EPHEMERAL === "1",
      marks: [], // Pi's session keeps them, so the sidecar need not
      calls: true,
      dialogs: ctx.hasUI,
    };
  }

  /** Find out whether memory is off, as far as can be told without the sidecar, and have the status line say so. */
  function checkOff(ctx: ExtensionContext): boolean {
    current = ctx;
    const blocked = blockedAtStart ?? whyBlocked();
    if (blocked) tell(blocked);
    const was = off;
    off = Boolean(blocked) || isNotOff("OFF") || isProjectOff(folder, ctx.cwd) === true;
    if (off || was) ctx.ui.setStatus(OURS, off ? "memory off" : undefined);
    return off;
  }

  /** For an event that needs the sidecar's answer: without one, a project that may be off counts as off. */
  const offByAnswer = (ctx: ExtensionContext, result?: Frame) => (off = result ? Boolean(result.off) : isProjectOff(folder, ctx.cwd) !== false);

  /** Python needs the session's commands only to tell one from a path at the start of a prompt. */
  const commands = () => (prompt.startsWith("/") ? pi.getCommands().map((command) => command.name) : []);

  async function ask(ctx: ExtensionContext, frame: Frame, ms: number, options = {}): Promise<Frame> {
    current = ctx;
    const result = await sidecar.request({ ...about(ctx), ...frame }, ms, options);
    if (ended.signal.aborted) return result;
    budget = result.budget_ms ?? budget;
    for (const text of result.notices ?? []) tell(text);
    if (result.news) tell(result.news, "info");
    if (result.show) notify(ctx, result.show);
    if (result.status !== undefined) ctx.ui.setStatus(OURS, result.status || undefined);
    return result;
  }

  /** For what must never fail a turn. A sidecar that is merely late or restarting is not worth a notice. */
  function attempt(ctx: ExtensionContext, frame: Frame, ms: number, options = {}): Promise<Frame | undefined> {
    return ask(ctx, frame, ms, options).catch((error) => {
      if (!(error instanceof DOMException)) tell(error instanceof Refusal ? error.message : `recall is off: ${error.message}`);
      return undefined;
    });
  }

  /** The session's cap. It is made anew only where the prompt cache is lost anyway: straight after a compaction. */
  async function frozenCap(ctx: ExtensionContext): Promise<Cap> {
    let answered = false;
    for (const entry of ctx.sessionManager.getBranch().toReversed()) {
      if (entry.type === "custom" && entry.customType === CAP) return entry.data as Cap;
      if (entry.type === "compaction" && !answered && !running) break;
      answered ||= entry.type === "message" && entry.message.role === "assistant";
    }
    const result = await attempt(ctx, { type: "cap" }, deadline - Date.now());
    if (offByAnswer(ctx, result)) return { text: "", seen: {} };
    const cap = result?.cap ?? renderedCap(folder, ctx.cwd, subagent);
    pi.appendEntry(CAP, cap);
    return cap;
  }

  /** What the model already has: the cap, and the marks of each injection still in its context. */
  async function context(ctx: ExtensionContext): Promise<Frame> {
    const { text: _, ...cap } = await frozenCap(ctx);
    const marks = ctx.sessionManager.buildContextEntries().map((entry: Frame) => (entry.details ?? entry.message?.details)?.[OURS]);
    return { cap, marks: [...marks.filter(Boolean), ...unsaved] };
  }

  function start(ctx: ExtensionContext): void {
    started ??= attempt(ctx, { type: "start" }, START_MS, { background: true }).then((result) => askBetweenTurns(ctx, result));
  }

  /** Between turns, and never while the user is typing: a dialog would take their keys. */
  function askBetweenTurns(ctx: ExtensionContext, result?: Frame): void {
    const question = result?.offer_trust ? { type: "command", name: "memory", args: "trust offer" } : result?.disputes && { type: "dispute" };
    if (!question || asking || running || ended.signal.aborted || ctx.ui.getEditorText()) return;
    asking = true;
    void attempt(ctx, question, DIALOG_MS, { background: true }).finally(() => (asking = false));
  }

  pi.on("agent_start", () => void (running = true));
  pi.on("turn_start", () => void (unsaved = []));

  pi.on("session_start", (_, ctx) => {
    // A subagent has no session file either, so it goes by its root's.
    if (!subagent) process.env.PI_MEMORY_ROOT_EPHEMERAL = ctx.sessionManager.getSessionFile() ? "0" : "1";
    undoChoice = resumeChoice(ctx);
    if (checkOff(ctx) || /^(0|false|no|off)$/i.test(setting("WARM_SIDECAR") ?? "")) return;
    start(ctx);
    // After an idle exit, the model loads again while the user is still typing.
    if (ctx.mode === "tui") ctx.ui.onTerminalInput(() => void (off || sidecar.open().catch(() => {})));
  });

  pi.on("input", async (event, ctx) => {
    const began = Date.now();
    deadline = began + budget;
    if (!checkOff(ctx)) start(ctx);
    if (off || subagent) return recordSwitch(pi, ctx, off);
    const typed = typedAfterPipe(event.text, ctx);
    prompt = typed ?? (event.text.length > MAX_TEXT ? `${event.text.slice(0, MAX_TEXT / 2)}\n${event.text.slice(-MAX_TEXT / 2)}` : event.text);
    const frame = { type: "preflight", prompt, commands: commands(), ...(await context(ctx)) };
    const result = await attempt(ctx, frame, deadline - Date.now(), { signal: ctx.signal });
    recordSwitch(pi, ctx, offByAnswer(ctx, result));
    if (off) return void (prompt = "");
    if (typed) pi.appendEntry(TYPED, { text: typed });
    late = result ? 0 : late + 1;
    toolMs = result ? budget : 100;
    if (late === LATE_TURNS && sidecar.connected) tell(`recall is off, since the background process does not answer. End it (process ${sidecar.pid()}), and a new one will start.`);
    if (result?.cap) pi.appendEntry(CAP, result.cap);
    if (result?.message) {
      if (running) unsaved.push(result.marks);
      pi.sendMessage({ customType: OURS, content: result.message, display: false, details: { [OURS]: result.marks } }, { triggerTurn: false });
    }
    if (result ? result.timing : isOn("DEBUG")) {
      const timing = result?.timing ?? { phase: "preflight", event: "recall", fallback: true, results: 0 };
      const record = JSON.stringify({ ...timing, total_ms: Date.now() - began });
      if (ctx.mode === "tui") ctx.ui.notify(record);
      else console.error(record);
    }
  });

  pi.on("before_agent_start", async (event, ctx) => {
    if (off) return;
    // Pi has put a template's or a skill's text in place of the command, and its session keeps only that.
    if (prompt.startsWith("/") && "prompt" in event && event.prompt !== prompt) pi.appendEntry(TYPED, { text: prompt });
    deadline = Math.max(deadline, Date.now() + 100);
    const { text } = await frozenCap(ctx);
    if (text) event.systemPromptOptions.sections.private_memory = text;
  });

  pi.on("tool_result", async (event, ctx) => {
    if (off || subagent || !toolMs || event.parentToolCallId || event.toolName.startsWith("memory_")) return;
    const { path, command } = event.input as Frame;
    const paths = typeof path === "string" && !SEARCHES.includes(event.toolName) ? [path.replace(/^@/, "")] : undefined;
    const error = event.isError ? textOf(event.content).slice(-MAX_TEXT) : undefined;
    const used = { paths, command: typeof command === "string" ? command.slice(0, MAX_TEXT) : undefined, error };
    if (!Object.values(used).some(Boolean)) return;
    deadline = Date.now() + toolMs;
    const result = await attempt(ctx, { type: "tool", ...used, ...(await context(ctx)) }, deadline - Date.now(), { signal: ctx.signal });
    toolMs = result ? budget : 0;
    if (!result?.message) return;
    unsaved.push(result.marks);
    return { content: [...event.content, { type: "text", text: `\n${result.message}` }], details: { ...(event.details as object), [OURS]: result.marks } };
  });

  pi.on("agent_end", (event) => {
    const last = event.messages.findLast((message) => message.role === "assistant");
    reply = last?.stopReason === "stop" ? textOf(last.content).slice(0, MAX_TEXT) : "";
    const parts = event.messages.flatMap((message) => (message.role === "assistant" ? message.content : []));
    files.push(...parts.map((part) => (part.type === "toolCall" ? part.arguments?.path : undefined)).filter((path) => typeof path === "string"));
  });

  pi.on("agent_settled", async (_, ctx) => {
    running = false;
    unsaved = [];
    const frame = { type: "settle", prompt, reply, files, commands: commands() };
    const { session_file: sessionFile, model } = about(ctx);
    const queue = () => sessionFile && queueSession(folder, { sessionFile, model, isSubagent: subagent });
    prompt = reply = "";
    files = [];
    if (off) return;
    // Pi may be gone before the sidecar is up, and a one-shot run is about to be: there the frame is waited for.
    const wait = !sidecar.connected && !ctx.hasUI;
    if (!sidecar.connected) queue();
    const settled = attempt(ctx, frame, budget, { late: true, background: !wait }).then((result) => (result ? askBetweenTurns(ctx, result) : queue()));
    if (wait) await settled;
  });

  pi.on("session_before_compact", (event, ctx) => {
    // An export could hold what was said while memory was off. The drain can leave that out.
    if (off || wasEverOff(ctx)) return;
    return compactWithExport(event, ctx, (frame, ms) => ask(ctx, frame, ms, { signal: event.signal })).then((compaction) => ({ compaction }), () => undefined);
  });

  pi.on("session_compact", ({ compactionEntry: { id, details } }, ctx) => {
    const text = (details as Frame | undefined)?.memoryExport;
    if (text) void attempt(ctx, { type: "ingest", compaction: id, export: text }, TOOL_MS, { background: true });
  });

  pi.on("session_shutdown", (event, ctx) => {
    sidecar.close({ ...about(ctx), type: "shutdown", reason: event.reason });
    ended.abort();
    undoChoice();
  });

  function switchSession(ctx: ExtensionContext, choice: "on" | "off"): void {
    choose(choice);
    recordSwitch(pi, ctx, checkOff(ctx), choice);
    if (choice === "off") notify(ctx, "Memory is off for this session: from here on nothing is given or kept. /memory on ends that.");
    else notify(ctx, off ? "Memory is still off here. `pi-memory status` says why." : "Memory is on.");
  }

  for (const [name, { does, words }] of Object.entries<Frame>(readJson(beside("commands.json")))) {
    pi.registerCommand(name, {
      description: does,
      getArgumentCompletions: (typed) => completions(words ?? {}, typed.toLowerCase()),
      async handler(args, ctx) {
        const choice = name === "memory" && args.trim().toLowerCase();
        if (choice === "on" || choice === "off") return switchSession(ctx, choice);
        if (blockedAtStart) return notify(ctx, `/${name}: ${blockedAtStart}`, "error");
        const slow = setTimeout(() => tell("still starting, which takes a while the first time. Your command will run when it is ready.", "info"), 3000);
        try {
          await ask(ctx, { type: "ping" }, START_MS).finally(() => clearTimeout(slow));
          await ask(ctx, { type: "command", name, args }, DIALOG_MS);
        } catch (error) {
          if (ended.signal.aborted) return;
          notify(ctx, `/${name}: ${(error as Error).message}`, "error");
          if (name === "remember" && !ctx.ui.getEditorText()) ctx.ui.setEditorText(`/remember ${args}`);
        }
      },
    });
  }

  for (const [name, tool] of Object.entries<Frame>(readJson(beside("tools.json")))) {
    if (subagent && name !== "memory_search") continue;
    pi.registerTool({
      name,
      label: name,
      description: tool.description,
      parameters: tool.parameters,
      // These may open a dialog, and Pi shows only one at a time.
      executionMode: name === "memory_save" || name === "memory_forget" ? "sequential" : undefined,
      async execute(_id, args, signal, _update, ctx) {
        if (off) throw new Error("Memory is off, so nothing can be looked up or saved.");
        let result = await ask(ctx, { type: "tool", name, args }, TOOL_MS, { signal });
        if (result.dispute && ctx.hasUI) {
          const answered = await attempt(ctx, { type: "dispute", proposal: result.dispute }, DIALOG_MS, { signal });
          if (answered?.message) result = answered;
        }
        return { content: [{ type: "text", text: result.message }], details: { [OURS]: result.marks } };
      },
    });
  }
}

/** The words that begin with what was typed. A whole word gets none: Enter would complete it instead of running it. */
function completions(words: Record<string, string>, typed: string) {
  if (Object.hasOwn(words, typed)) return null;
  return Object.entries(words).flatMap(([word, description]) => (word.startsWith(typed) ? [{ value: word, label: word, description }] : []));
}

/** In `cat log | pi -p "explain"`, Pi joins the piped text and the argument. Only the argument is the user's words. */
function typedAfterPipe(text: string, ctx: ExtensionContext): string | undefined {
  const isPrompt = (argument: string) => !argument.startsWith("-") && text.endsWith(argument);
  const typed = ctx.hasUI || process.stdin.isTTY ? undefined : process.argv.slice(2).findLast(isPrompt);
  return typed && !process.argv.includes(text) ? typed : undefined;
}
