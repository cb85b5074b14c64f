// The only extension of a `pi -p` that runs to answer one helper call; `ask_model` in _hosts/pi.py starts it.
// The call comes as JSON in place of a prompt and its key in the environment, so neither is on a command line.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { complete } from "./calls.ts";

/** Starts the line that holds the outcome. It goes to standard error, since Pi keeps standard output to itself. */
const OUTCOME = "pi-memory-outcome:";
const PARENT_CHECK_MS = 500;

export default function (pi: ExtensionAPI): void {
  pi.on("input", async (event, ctx) => {
    let outcome;
    try {
      const { call, parent } = JSON.parse(event.text);
      exitWith(parent);
      outcome = { answer: await complete(ctx, ctx.model, { ...call, api_key: process.env.PI_MEMORY_HELPER_API_KEY }) };
    } catch (error) {
      outcome = { error: error instanceof Error ? error.message : String(error) };
    }
    await new Promise((written) => process.stderr.write(`\n${OUTCOME}${JSON.stringify(outcome)}\n`, written));
    return { action: "handled" };
  });
}

/** Exit once this process has gone, rather than wait on for an answer that nobody will read. */
function exitWith(pid: number): void {
  setInterval(() => {
    try {
      process.kill(pid, 0);
    } catch {
      process.exit(1);
    }
  }, PARENT_CHECK_MS).unref();
}
