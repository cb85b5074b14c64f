// The few settings that the extension needs before any sidecar answers. They fail closed, as Python's do.
import { lstatSync, readFileSync, statSync } from "node:fs";
import { devNull, homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";
import { parseEnv } from "node:util";

/** Stands for the value of a line that names a setting and cannot be parsed. */
const MALFORMED = "\uFFFD";
const withHome = (path: string) => path.replace(/^~(?=$|[\\/])/, homedir);
export const expand = (path: string) => resolve(withHome(path));

/** The lines of the user's own settings files, the winning one first. Throws if a file cannot be read. */
function ownLines(): string[] {
  const named = [process.env.PI_MEMORY_ENV_FILE?.trim() ?? ""].filter((path) => path && path !== devNull).map(expand);
  const usual = [process.env.PI_CODING_AGENT_DIR, "~/.pi/agent"].flatMap((dir) => (dir ? [expand(join(dir, "pi-memory.env"))] : []));
  return [...named, ...usual.filter((path) => lstatSync(path, { throwIfNoEntry: false }))].flatMap((path) => {
    if (!statSync(path, { throwIfNoEntry: false })?.isFile()) throw new Error(`${path} is not a file`);
    const text = readFileSync(path, "utf8");
    if (text.includes("\0")) throw new Error(`${path} is not UTF-8. Save it as UTF-8`);
    return text.replace(/^\uFEFF/, "").split(/\r\n?|\n/).reverse();
  });
}

/** A setting from the sources that are the user's own. A project's .env is the sidecar's to judge. */
export function setting(name: string): string | undefined {
  const key = `PI_MEMORY_${name}`;
  if (process.env[key]?.trim()) return process.env[key].trim();
  try {
    for (const line of ownLines().filter((each) => new RegExp(`^[^#=]*\\b${key}\\b`, "i").test(each))) {
      const value = Object.entries(parseEnv(line)).find(([found]) => found.toUpperCase() === key)?.[1]?.trim() ?? MALFORMED;
      if (value) return value;
    }
  } catch {
    // `whyBlocked` names the file.
  }
}

export const isOn = (name: string) => /^(1|true|yes|on)$/i.test(setting(name) ?? "");
/** For a switch that protects the user: any value but a clear "no" counts. */
export const isNotOff = (name: string) => !/^(0|false|no|off)$/i.test(setting(name) ?? "0");

export function memoryFolder(): string {
  const variable = /\$\{(\w+)\}|\$(\w+)|%(\w+)%/g;
  const path = setting("AGENT_DIR") ?? "~/.pi/pi-memory-data";
  return withHome(path.replace(variable, (whole, braced, bare, windows) => process.env[braced ?? bare ?? windows] ?? whole));
}

/** Why nothing may be sent or written, if the settings or the memory folder cannot be made out. */
export function whyBlocked(): string | undefined {
  try {
    ownLines();
  } catch (error) {
    return `memory is off, since your settings cannot be read: ${(error as Error).message}.`;
  }
  const folder = memoryFolder();
  if (!isAbsolute(folder) || folder.includes(MALFORMED)) return "memory is off, since PI_MEMORY_AGENT_DIR is not an absolute path. Set it to one, then /reload.";
}
