// What the extension must do in the memory folder by itself, for when the sidecar cannot answer.
import { createHash } from "node:crypto";
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { expand, isNotOff, setting } from "./settings.ts";

export type Cap = { text: string; seen: Record<string, string>; missed?: boolean };

export const read = (path: string) => (statSync(path, { throwIfNoEntry: false })?.isFile() ? readFileSync(path, "utf8") : "");

export function readJson(path: string): any {
  try {
    return JSON.parse(read(path));
  } catch {
    return undefined;
  }
}

/** The id that Python gave this folder's project: "global" at home, and none unless the same repo is still there. */
function projectId(folder: string, cwd: string): string | undefined {
  const here = existsSync(cwd) ? realpathSync(cwd) : cwd;
  if (here === homedir()) return "global";
  const isRepo = (dir: string) => dir !== homedir() && existsSync(join(dir, ".git"));
  let root = here;
  while (!isRepo(root) && root !== dirname(root)) root = dirname(root);
  const visit = readJson(join(folder, "local", "projects.json"))?.[isRepo(root) ? root : here];
  const same = visit?.config ? createHash("sha256").update(read(visit.config)).digest("hex") === visit.config_digest : !isRepo(root);
  return same ? visit?.id : undefined;
}

/** Whether `pi-memory off` holds here. "maybe": it holds for some project, and only Python knows which this is. */
export function isProjectOff(folder: string, cwd: string): boolean | "maybe" {
  const markers = join(folder, "local", "off");
  const off = existsSync(markers) ? readdirSync(markers) : [];
  if (!off.length) return false;
  const id = projectId(folder, cwd);
  return id ? off.includes(id) : "maybe";
}

/** The cap that Python last rendered for this project; else the global one. */
export function renderedCap(folder: string, cwd: string, subagent: boolean): Cap {
  if (Number(setting("CAP_CHARS")) === 0) return { text: "", seen: {} };
  const caps = (name?: string) => name && readJson(join(folder, "local", "caps", `${name}.json`));
  const found = caps(projectId(folder, cwd)) || caps("global");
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
  const own = { env: helperVariables(), helper: setting("HELPER_MODEL"), review: isNotOff("REVIEW"), scope: setting("SCOPE")?.toLowerCase() };
  const learnFailures = setting("LEARN_FAILURES")?.toLowerCase();
  const line = JSON.stringify({ ...session, ...own, learnFailures, reason: "settled", enqueuedAt: new Date().toISOString() });
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    appendFileSync(join(folder, ".memory_shutdown_queue.jsonl"), `${line}\n`, { mode: 0o600 });
  } catch {
    // The sidecar names a folder that cannot be written.
  }
}
