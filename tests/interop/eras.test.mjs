// Clients and servers on the official SDKs work together whichever era each of them speaks.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import {
  callText,
  connect,
  connectModern,
  MODERN,
  over,
  overBridge,
  overModernHttp,
  urlOf,
} from './support/clients.mjs';
import { checkCallsAndQuestions, checkElicitation, checkPythonClient, everything } from './support/everything.mjs';
import { startGateway, STATEFUL, STATELESS, stdio, untilChildless } from './support/gateway.mjs';
import { interop, python, serverNode } from './support/paths.mjs';
import { outputOf } from './support/process.mjs';
import { test } from './support/test.mjs';

const modernOnly = [serverNode, join(interop, 'peers/modern-server.mjs')];

const checkGreeting = async (client) => assert.equal(await callText(client, 'greet'), 'Hello, Ada');

test('a pinned 2.x client uses server-everything, and no parked child stays', async (scope) => {
  const gateway = await startGateway(scope, [...stdio(everything), ...STATELESS]);
  await checkCallsAndQuestions(await connectModern(scope, overModernHttp(gateway.origin)));
  await untilChildless(gateway);
});

test('a pinned 2.x client uses server-everything as a shared child', async (scope) => {
  const { origin } = await startGateway(scope, [...stdio(everything), ...STATELESS, '--shared']);
  await checkCallsAndQuestions(await connectModern(scope, overModernHttp(origin)));
});

test('a negotiating 2.x client settles on 2026-07-28 with server-everything', async (scope) => {
  const { origin } = await startGateway(scope, [...stdio(everything), ...STATELESS]);
  const client = await connectModern(scope, overModernHttp(origin), { mode: 'auto' });
  assert.equal(client.getNegotiatedProtocolVersion(), MODERN);
  await checkElicitation(client);
});

test('with --stateful, negotiating 2.x clients fall back to a session, which keeps the state', async (scope) => {
  const { origin } = await startGateway(scope, [...stdio(everything), ...STATEFUL]);
  const client = await connectModern(scope, overModernHttp(origin), { mode: 'auto' });
  assert.match(await callText(client, 'toggle-simulated-logging'), /Started/);
  assert.match(await callText(client, 'toggle-simulated-logging'), /Stopped/);
  const { version } = await checkPythonClient(scope, 2, 'auto', urlOf.streamableHttp(origin));
  assert.equal(version, '2025-11-25');
});

for (const mode of [MODERN, 'auto']) {
  test(`a Python 2.x client in mode ${mode} uses server-everything`, async (scope) => {
    const { origin } = await startGateway(scope, [...stdio(everything), ...STATELESS]);
    const { version } = await checkPythonClient(scope, 2, mode, urlOf.streamableHttp(origin));
    assert.equal(version, MODERN);
  });
}

for (const [mode, transport, flags] of [
  ['stateless', 'streamableHttp', STATELESS],
  ['stateful', 'streamableHttp', STATEFUL],
  ['sse', 'sse', []],
  ['ws', 'ws', ['--outputTransport', 'ws']],
]) {
  test(`a 1.x client is asked by a server that speaks only 2026-07-28, ${mode}`, async (scope) => {
    const { origin } = await startGateway(scope, [...stdio(modernOnly), ...flags]);
    await checkGreeting(await connect(scope, over[transport](origin)));
  });
}

test('a Python 1.x client is asked by a server that speaks only 2026-07-28', async (scope) => {
  const { origin } = await startGateway(scope, [...stdio(modernOnly), ...STATELESS]);
  const client = [...python('python-sdk1', 'client_sdk1.py'), 'streamableHttp', urlOf.streamableHttp(origin)];
  assert.equal(JSON.parse(await outputOf(scope, 'the Python client', client)).greeting, 'Hello, Ada');
});

for (const [name, server] of Object.entries({
  'a server that speaks only 2026-07-28': modernOnly,
  'a Python 1.x server': python('python-sdk1', 'server_sdk1.py'),
  'a Python 2.x server': python('python-sdk2', 'server_sdk2.py'),
})) {
  test(`one endpoint serves ${name} to clients of both eras`, async (scope) => {
    const { origin } = await startGateway(scope, [...stdio(server), ...STATEFUL]);
    await checkGreeting(await connectModern(scope, overModernHttp(origin), { mode: 'auto' }));
    await checkGreeting(await connect(scope, over.streamableHttp(origin)));
  });
}

test('over stdio, a 1.x client is asked by a server that speaks only 2026-07-28', async (scope) => {
  await checkGreeting(await connect(scope, overBridge(scope, [...stdio(modernOnly), '--outputTransport', 'stdio'])));
});

test('over stdio, a pinned 2.x client is asked by server-everything', async (scope) => {
  const transport = overBridge(scope, [...stdio(everything), '--outputTransport', 'stdio'], {
    Transport: StdioClientTransport,
  });
  await checkElicitation(await connectModern(scope, transport));
});
