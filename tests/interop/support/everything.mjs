// server-everything, the reference server: how to start it and what a client must be able to do with it.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { callText } from './clients.mjs';
import { interop, mcpPackage, python, serverNode } from './paths.mjs';
import { outputOf, startListener } from './process.mjs';

const entry = mcpPackage('server-everything/dist/index.js');

export const everything = [serverNode, entry, 'stdio'];

/** Starts it in its own `streamableHttp` or `sse` mode. */
export function startRemoteEverything(scope, transport, port = 0) {
  const argv = [serverNode, '--import', join(interop, 'peers/listen-on-loopback.mjs'), entry, transport];
  return startListener(scope, 'the remote', argv, { env: { PORT: String(port) } });
}

export async function checkEcho(client, message = 'tide 🌊') {
  assert.equal(await callText(client, 'echo', { message }), `Echo: ${message}`);
}

export async function checkProgress(client) {
  const seen = [];
  const onprogress = ({ progress }) => seen.push(progress);
  assert.match(
    await callText(client, 'trigger-long-running-operation', { duration: 0.6, steps: 3 }, { onprogress }),
    /completed/,
  );
  // The SDK drops the last step when it arrives in the same read as the result.
  assert.match(seen.join(), /^1,2(,3)?$/);
}

export async function checkElicitation(client, name = 'Ada') {
  assert.match(await callText(client, 'trigger-elicitation-request'), new RegExp(`Name: ${name}\\b`));
}

export async function checkSampling(client, name = 'Ada') {
  assert.match(
    await callText(client, 'trigger-sampling-request', { prompt: `from ${name}` }),
    new RegExp(`sampled by ${name}"`),
  );
}

export async function checkCallsAndQuestions(client) {
  const { tools } = await client.listTools();
  assert(tools.some(({ name }) => name === 'echo'));
  await checkEcho(client);
  await checkProgress(client);
  await checkElicitation(client);
  await checkSampling(client);
}

/** The same through the Python SDK. `how` is a transport for 1.x, and a connect mode for 2.x. */
export async function checkPythonClient(scope, major, how, url, env) {
  const argv = [...python(`python-sdk${major}`, `client_sdk${major}.py`), how, url];
  const report = JSON.parse(await outputOf(scope, 'the Python client', argv, { env }));
  assert(report.tools.includes('echo'));
  assert.equal(report.echo, 'Echo: tide 🌊');
  assert.match(report.progress.join(), /^1,2(,3)?$/);
  assert.match(report.elicitation, /Name: Ada\b/);
  assert.match(report.sampling, /sampled by Ada"/);
  return report;
}
