// What the sidecar may ask of Pi: draw a dialog, or call a model with Pi's credentials.
import { randomUUID } from "node:crypto";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Frame } from "./sidecar.ts";

export function textOf(content: string | { type: string; text?: string }[]): string {
  return typeof content === "string" ? content : content.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}

export function notify(ctx: ExtensionContext, text: string, level: "info" | "warning" | "error" = "info"): void {
  if (ctx.hasUI) ctx.ui.notify(text, level);
  else console.error(text);
}

export async function answer(ctx: ExtensionContext, { method, args }: Frame, ended: AbortSignal): Promise<unknown> {
  switch (method) {
    case "notify":
      return notify(ctx, args.text, args.level);
    case "select":
      return ctx.ui.select(args.title, args.options, { timeout: args.timeout_ms });
    case "confirm":
      return ctx.ui.confirm(args.title, args.text);
    case "input":
      return ctx.ui.input(args.title);
    case "editor":
      return ctx.ui.editor(args.title, args.text);
    case "widget":
      if (!ctx.hasUI && args.lines) return notify(ctx, args.lines.join("\n"));
      return ctx.ui.setWidget("pi-memory", args.lines ?? undefined);
    case "models":
      return ctx.modelRegistry.getAvailable().map((model) => `${model.provider}/${model.id}`);
    case "complete": {
      const [provider, ...id] = args.model.split("/");
      return complete(ctx, ctx.modelRegistry.find(provider, id.join("/")), args, ended);
    }
    default:
      throw new Error(`This extension does not know "${method}". Run /reload.`);
  }
}

/** Make a `ModelCall` of _hosts/base.py and return its `ModelAnswer`. Throws if there is no model, or the provider fails. */
export async function complete(ctx: ExtensionContext, model: ExtensionContext["model"], call: Frame, ended?: AbortSignal): Promise<Frame> {
  if (!model) throw new Error(`Pi knows no model ${call.model}.`);
  const context = { systemPrompt: call.system, messages: [{ role: "user" as const, content: call.prompt, timestamp: Date.now() }] };
  const timeout = AbortSignal.timeout(call.timeout_ms);
  const options = {
    signal: ended ? AbortSignal.any([ended, timeout]) : timeout,
    reasoning: call.thinking && call.thinking !== "off" ? call.thinking : undefined,
    apiKey: call.api_key || undefined,
    // Some providers refuse a call that names no session. Each call is one of its own, with nothing worth caching.
    sessionId: randomUUID(),
    cacheRetention: "none" as const,
  };
  const { content, usage, stopReason, errorMessage } = await ctx.modelRegistry.streamSimple(model, context, options).result();
  if (stopReason === "error" || stopReason === "aborted") {
    const hasKey = call.api_key || ctx.modelRegistry.hasConfiguredAuth(model);
    throw new Error(`${errorMessage ?? stopReason}${hasKey ? "" : ". Pi has no key for it: run /login in Pi."}`);
  }
  return { text: textOf(content), tokens: usage.totalTokens, cut: stopReason !== "stop", stop_reason: stopReason };
}
