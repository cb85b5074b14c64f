// Lets a test reload Pi over RPC.
export default (pi) => pi.registerCommand("test-reload", { handler: (_, ctx) => ctx.reload() });
