// `/memory off` and `/memory on`, and the entries that tell a later reader of the session when memory was off.
import type { ExtensionAPI, ExtensionContext, SessionEntry } from "@earendil-works/pi-coding-agent";

const SWITCH = "pi-memory-switch";
type Switch = { memory: "on" | "off"; chosen?: "on" | "off" };

const switches = (entries: SessionEntry[]) => entries.flatMap((entry) => (entry.type === "custom" && entry.customType === SWITCH ? [entry.data as Switch] : []));

/** Whether any of the conversation so far was held with memory off. */
export const wasEverOff = (ctx: ExtensionContext) => switches(ctx.sessionManager.getBranch()).some((each) => each.memory === "off");

/** Note in the session that memory is now on or off, if that is a change or the user has just `chosen`. */
export function recordSwitch(pi: ExtensionAPI, ctx: ExtensionContext, off: boolean, chosen?: "on" | "off"): void {
  const memory = off ? "off" : "on";
  if (chosen || memory !== (switches(ctx.sessionManager.getBranch()).at(-1)?.memory ?? "on")) pi.appendEntry(SWITCH, { memory, chosen });
}

/** The user's choice is kept in the environment, so that the agent's shell and its subagents follow it. */
export function choose(choice: "on" | "off"): void {
  process.env.PI_MEMORY_OFF = choice === "off" ? "1" : "0";
}

/** Keep a resumed session off if the user left it so. Returns what undoes this session's choices. */
export function resumeChoice(ctx: ExtensionContext): () => void {
  const before = process.env.PI_MEMORY_OFF;
  if (switches(ctx.sessionManager.getEntries()).findLast((each) => each.chosen)?.chosen === "off") choose("off");
  return () => void (before === undefined ? delete process.env.PI_MEMORY_OFF : (process.env.PI_MEMORY_OFF = before));
}
