// What the extension must do in the memory folder by itself, for when the sidecar cannot answer.
import { createHash } from "node:crypto";
import { appendFileSync, existsSync, mkdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { parseEnv } from "node:util";

export type Cap = { text: string; seen: Record<string, string>; missed?: boolean };

const expand = (path: string) => resolve(path.replace(/^~(?=$|[\\/])/, homedir));
export const read = (path: string) => (statSync(path, { throwIfNoEntry: false })?.isFile() ? readFileSync(path, "utf8") : "");

export function readJson(path: string): any {
  try {
    return JSON.parse(read(path));
  } catch {
    return undefined;
  }
}

/** A setting from the sources that are the user's own. A project's .env is the sidecar's to judge. */
export function setting(name: string): string | undefined {
  const key = `PI_MEMORY_${name}`;
  if (process.env[key]?.trim()) return process.env[key].trim();
  const agentFiles = [process.env.PI_CODING_AGENT_DIR, "~/.pi/agent"].map((dir) => dir && join(dir, "pi-memory.env"));
  for (const file of [process.env.PI_MEMORY_ENV_FILE, ...agentFiles]) {
    try {
      const pairs = Object.entries(parseEnv(file ? read(expand(file)).replace(/^\uFEFF/, "") : ""));
      const value = pairs.findLast(([found]) => found.toUpperCase() === key)?.[1]?.trim();
      if (value) return value;
    } catch {
      // The sidecar names a file that cannot be read.
    }
  }
}

export const isOn = (name: string) => /^(1|true|yes|on)$/i.test(setting(name) ?? "");
export const memoryFolder = () => expand(setting("AGENT_DIR") ?? "~/.pi/pi-memory-data");

/** The cap that Python last rendered for this project, if the same repo is still there; else the global one. */
export function renderedCap(folder: string, cwd: string, subagent: boolean): Cap {
  const here = existsSync(cwd) ? realpathSync(cwd) : cwd;
  const isRepo = (dir: string) => dir !== homedir() && existsSync(join(dir, ".git"));
  let root = here;
  while (!isRepo(root) && root !== dirname(root)) root = dirname(root);
  const visit = readJson(join(folder, "local", "projects.json"))?.[isRepo(root) ? root : here];
  const same = visit?.config ? createHash("sha256").update(read(visit.config)).digest("hex") === visit.config_digest : !isRepo(root);
  const caps = (name: string) => readJson(join(folder, "local", "caps", `${name}.json`));
  const found = (visit && same && caps(visit.id)) || caps("global");
  if (Number(setting("CAP_CHARS")) === 0) return { text: "", seen: {} };
  return { text: "", seen: {}, ...found?.[subagent ? "subagent" : "root"], missed: true };
}

/** The variables from which Python works out this session's helper model, with every credential blanked. */
function helperVariables(): Record<string, string> {
  const names = /^PI_MEMORY_(HELPER_(MODEL|API_KEY)|OPENAI_COMPAT_.*|OLLAMA_.*)$/;
  const blanked = (name: string, value: string) => (name.endsWith("_KEY") ? value && "-" : value.replace(/(?<=\/\/)[^/]*@/, "-@").replace(/\?.*/, "?"));
  const pairs = Object.entries(process.env).flatMap(([name, value = ""]) => (names.test(name) ? [[name, blanked(name, value)]] : []));
  const paths = ["PI_MEMORY_ENV_FILE", "PI_CODING_AGENT_DIR"].flatMap((name) => (process.env[name] ? [[name, expand(process.env[name])]] : []));
  return Object.fromEntries([...pairs, ...paths]);
}

/** Queue a session for the drain. */
export function queueSession(folder: string, session: object): void {
  const own = { env: helperVariables(), helper: setting("HELPER_MODEL"), review: isOn("REVIEW"), scope: setting("SCOPE")?.toLowerCase() };
  const line = JSON.stringify({ ...session, ...own, reason: "settled", enqueuedAt: new Date().toISOString() });
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    appendFileSync(join(folder, ".memory_shutdown_queue.jsonl"), `${line}\n`, { mode: 0o600 });
  } catch {
    // The sidecar names a folder that cannot be written.
  }
}
