// The line to the sidecar: find it or start it, send frames, answer its calls. Nothing here keeps Pi alive.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { read, readJson } from "./folder.ts";
import { setting } from "./settings.ts";

export type Frame = Record<string, any>;
export const beside = (path: string) => fileURLToPath(new URL(path, import.meta.url));

/** The sidecar answered, and said no. Any other error means that it did not answer. */
export class Refusal extends Error {}

const RETRY_MS = 30_000;
const MAX_STARTS = 3;
const WINDOWS = process.platform === "win32";
const VERSION = read(beside("../_version.py")).match(/= "(.+)"/)?.[1] ?? "";
// Python refuses half a surrogate pair, which a cut or pasted text may hold.
const wellFormed = (_: string, value: unknown) => (typeof value === "string" ? value.toWellFormed() : value);

export class Sidecar {
  connected = false;
  private line?: Promise<Socket>;
  private closed = false;
  private lastId = 0;
  private readonly waiting = new Map<number, (frame: Frame | Error) => void>();
  private readonly folder: string;
  private readonly python: string | undefined;
  private readonly answer: (call: Frame) => Promise<unknown>;

  constructor(folder: string, python: string | undefined, answer: (call: Frame) => Promise<unknown>) {
    this.folder = folder;
    this.python = setting("PYTHON") ?? python;
    this.answer = answer;
  }

  /** The reply, or an error after `ms`. A frame that is late because the sidecar is starting is still sent, if `late`. */
  request(frame: Frame, ms: number, options: { signal?: AbortSignal; late?: boolean; background?: boolean } = {}): Promise<Frame> {
    const id = ++this.lastId;
    return new Promise((resolve, reject) => {
      const finish = (reply: Frame | Error) => {
        clearTimeout(timer);
        options.signal?.removeEventListener("abort", cancel);
        this.waiting.delete(id);
        if (reply instanceof Error) reject(reply);
        else if (reply.type === "error") reject(new Refusal(reply.error));
        else resolve(reply);
      };
      const cancel = () => finish(new DOMException("cancelled", "AbortError"));
      const timer = setTimeout(() => finish(new DOMException("the background process is late", "TimeoutError")), Math.max(ms, 0));
      const deadline = Date.now() + ms;
      if (options.background) timer.unref();
      options.signal?.addEventListener("abort", cancel);
      this.waiting.set(id, finish);
      this.open().then((line) => {
        if (options.late || this.waiting.has(id)) send(line, { ...frame, request_id: id, wait_ms: deadline - Date.now() });
      }, finish);
    });
  }

  /** Send a last frame if there is a line, and let go. A write that a frozen sidecar has not taken would keep Pi alive. */
  close(frame: Frame): void {
    this.closed = true;
    this.line?.then((line) => (line.writableLength ? line.destroy() : (send(line, frame), line.end())), () => {});
  }

  pid(): number | undefined {
    return this.address()?.pid;
  }

  private address(): Frame | undefined {
    return readJson(join(this.folder, "local", "sidecar.json"));
  }

  open(): Promise<Socket> {
    if (!this.line) {
      this.line = this.reach();
      this.line.catch(() => setTimeout(() => (this.line = undefined), RETRY_MS).unref());
    }
    return this.line;
  }

  private async reach(): Promise<Socket> {
    let child: ChildProcess | undefined;
    let startedAt = 0;
    let starts = 0;
    while (!WINDOWS && !this.closed) {
      const address = this.address();
      // An older sidecar is used only once ours has had its chance to replace it.
      const older = VERSION.localeCompare(address?.version ?? VERSION, "en", { numeric: true }) > 0;
      if (address?.socket && (!older || child?.exitCode === 0)) {
        const socket = connect(address.socket).unref();
        const error = await once(socket, "connect").then(() => undefined, (failure) => failure);
        if (!error) return this.listen(socket, socket);
        if (["EPERM", "EACCES"].includes(error.code)) break;
      }
      if (child?.exitCode || child?.signalCode) break;
      // A start that met a sidecar on its way out has ended at once, and must be made again.
      if (!child || (child.exitCode === 0 && Date.now() - startedAt > 1000)) {
        if (++starts > MAX_STARTS) break; // one holds the folder, and its socket has been deleted
        child = await this.start(false);
        startedAt = Date.now();
      }
      await sleep(Date.now() - startedAt < 3000 ? 15 : 250, undefined, { ref: false });
    }
    if (this.closed) throw new Error("the session has ended");
    return this.overPipes();
  }

  private async overPipes(): Promise<Socket> {
    const child = await this.start(true);
    const [input, output, errors] = child.stdio as unknown as [Socket, Socket, Socket];
    let said = "";
    errors.setEncoding("utf8").on("data", (text) => (said = (said + text).slice(-2000)));
    // On Bun a pipe is a plain stream, and the one that we write to has no `unref`.
    for (const pipe of [input, output, errors]) pipe.on("error", () => {}).unref?.();
    send(input, { type: "ping" });
    const failed = once(child, "close").then(() => false);
    if (await Promise.race([once(output, "data").then(() => true), failed])) return this.listen(input, output);
    throw new Error(said.trim().split("\n").at(-1) || "the background process ended as it started");
  }

  private async start(pipes: boolean): Promise<ChildProcess> {
    const serve = ["serve", "--agent-dir", this.folder, ...(pipes ? ["--stdio"] : [])];
    const args = this.python ? ["-P", "-m", "pi_memory", ...serve] : [beside("../../../bin/pi-memory"), ...serve];
    const { PI_SESSION_ID, PI_MEMORY_ROOT_PID, PI_MEMORY_OFF, ...env } = process.env;
    env.PI_MEMORY_STARTED_BY_SESSION = "1";
    if (env.PI_MEMORY_ENV_FILE && !env.PI_MEMORY_ENV_FILE.startsWith("~")) env.PI_MEMORY_ENV_FILE = resolve(env.PI_MEMORY_ENV_FILE);
    for (const python of this.python ? [this.python] : WINDOWS ? ["py", "python"] : ["python3", "python"]) {
      const child = spawn(python, args, { cwd: homedir(), env, detached: !WINDOWS, windowsHide: true, stdio: pipes ? "pipe" : "ignore" });
      child.unref();
      if (await once(child, "spawn").then(() => true, () => false)) return child;
    }
    throw new Error(`${this.python ?? "Python"} was not found. Install Python 3.11 or later, then /reload.`);
  }

  private listen(input: Socket, output: Socket): Socket {
    let rest = "";
    this.connected = true;
    output.setEncoding("utf8").on("data", (text: string) => {
      const lines = (rest + text).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) this.receive(line, input).catch(() => {});
    });
    output.on("error", () => {}).on("close", () => {
      this.line = undefined;
      this.connected = false;
      for (const finish of this.waiting.values()) finish(new DOMException("the background process went away", "NetworkError"));
    });
    return input;
  }

  private async receive(line: string, input: Socket): Promise<void> {
    const frame: Frame = JSON.parse(line);
    if (frame.type !== "call") return this.waiting.get(frame.request_id)?.(frame);
    const outcome = await this.answer(frame).then((value) => ({ value }), (error) => ({ error: String(error?.message ?? error) }));
    send(input, { type: "answer", call_id: frame.call_id, ...outcome });
  }
}

function send(line: Socket, frame: Frame): void {
  if (line.writable) line.write(`${JSON.stringify(frame, wellFormed)}\n`);
}
