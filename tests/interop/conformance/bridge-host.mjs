// Lets the suite's client scenarios judge a remote->stdio bridge. The suite runs
//   node bridge-host.mjs BRIDGE_COMMAND [ARG...] URL
// and this plays the host: a legacy stdio client that starts the bridge and does what the scenario
// expects. All HTTP comes from the bridge, so a 2026-07-28 run measures its translation.
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';

const [command, ...args] = process.argv.slice(2);
const scenario = process.env.MCP_CONFORMANCE_SCENARIO;
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}');
const bridge = spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'] });
const send = (message) => bridge.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);
const waiting = new Map();
let nextId = 1;
let failed = false;

function finish(code) {
  bridge.on('exit', () => process.exit(code)).kill();
  setTimeout(() => bridge.kill('SIGKILL'), 2000);
}
bridge.stdin.on('error', () => {});
bridge.on('exit', () => setImmediate(() => process.exit(1)));
setTimeout(() => finish(1), 15000);

createInterface({ input: bridge.stdout }).on('line', (line) => {
  const { id, method, params, result, error } = JSON.parse(line);
  if (error) {
    failed = true;
    console.error(error);
  }
  if (!method) return waiting.get(id)?.(result ?? {});
  if (id === undefined) return;
  // Filling in a form's defaults is the host's job.
  const fields = Object.entries(params?.requestedSchema?.properties ?? {});
  const content = Object.fromEntries(fields.map(([name, field]) => [name, field.default ?? true]));
  send({ id, result: method === 'elicitation/create' ? { action: 'accept', content } : {} });
});
const request = (method, params = {}) =>
  new Promise((resolve) => {
    waiting.set(nextId, resolve);
    send({ id: nextId++, method, params });
  });

await request('initialize', {
  protocolVersion: '2025-11-25',
  capabilities: { elicitation: {}, sampling: {}, roots: {} },
  clientInfo: { name: 'bridge-host', version: '1.0.0' },
});
send({ method: 'notifications/initialized' });
// Two scenarios need the bridge's GET stream to be open before the tool call.
await new Promise((resolve) => setTimeout(resolve, 400));
const { tools = [] } = scenario === 'initialize' ? {} : await request('tools/list');
if (scenario !== 'json-schema-ref-no-deref') {
  const everyTool = tools.map(({ name }) => ({ name, arguments: name === 'add_numbers' ? { a: 2, b: 3 } : {} }));
  for (const toolCall of context.toolCalls ?? everyTool) await request('tools/call', toolCall);
}
if (scenario === 'http-standard-headers') {
  for (const { uri } of (await request('resources/list')).resources ?? []) await request('resources/read', { uri });
  for (const { name } of (await request('prompts/list')).prompts ?? []) await request('prompts/get', { name });
}
finish(failed ? 1 : 0);
