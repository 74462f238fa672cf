// Nothing of a real server is left behind, not even under npx, which puts two wrappers above it.

import assert from 'node:assert/strict';
import { callText, connect, over } from './support/clients.mjs';
import { checkEcho, everything } from './support/everything.mjs';
import { postToolCall, startGateway, STATEFUL, STATELESS, stdio, untilChildless } from './support/gateway.mjs';
import { descendants, exists, outputOf } from './support/process.mjs';
import { eventually, test } from './support/test.mjs';

// npx finds the pinned copy in the working directory.
const NPX = ['--stdio', 'npx -y @modelcontextprotocol/server-everything'];

/** Resolves once a call that would last ten minutes is running. */
function startLongCall(client) {
  return new Promise((onprogress, reject) => {
    callText(client, 'trigger-long-running-operation', { duration: 600, steps: 6000 }, { onprogress }).catch(reject);
  });
}

function treeOf(gateway) {
  const pids = descendants(gateway.pid);
  assert.notDeepEqual(pids, []);
  return pids;
}

const untilGone = (pids) => eventually(`processes ${pids} are gone`, () => !pids.some(exists));

test('curl gets an answer without a handshake, and no child stays', async (scope) => {
  const gateway = await startGateway(scope, [...NPX, ...STATELESS]);
  const body = '{"jsonrpc":"2.0","id":"1","method":"tools/list","params":{}}';
  const curl = [
    'curl',
    '-sS',
    '-X',
    'POST',
    `${gateway.origin}/mcp`,
    '-H',
    'Content-Type: application/json',
    '-d',
    body,
  ];
  for (let round = 0; round < 3; round++) {
    const { id, result } = JSON.parse(await outputOf(scope, 'curl', curl));
    assert.equal(id, '1');
    assert(result.tools.some(({ name }) => name === 'echo'));
  }
  await untilChildless(gateway);
});

test('a stateless client that leaves mid-call takes the whole tree with it', async (scope) => {
  const gateway = await startGateway(scope, [...NPX, ...STATELESS]);
  const client = await connect(scope, over.streamableHttp(gateway.origin));
  await startLongCall(client);
  const tree = treeOf(gateway);
  await client.close();
  await untilGone(tree);
});

test("the SDK's cancellation stops a stateless child", async (scope) => {
  const gateway = await startGateway(scope, [...stdio(everything), ...STATELESS]);
  const client = await connect(scope, over.streamableHttp(gateway.origin));
  const controller = new AbortController();
  const options = { signal: controller.signal, onprogress: () => controller.abort('no longer wanted') };
  await assert.rejects(
    callText(client, 'trigger-long-running-operation', { duration: 600, steps: 6000 }, options),
    /no longer wanted/,
  );
  await untilChildless(gateway);
  await checkEcho(client);
});

test('DELETE ends the session and its whole tree', async (scope) => {
  const gateway = await startGateway(scope, [...NPX, ...STATEFUL]);
  const transport = over.streamableHttp(gateway.origin);
  await checkEcho(await connect(scope, transport));
  const tree = treeOf(gateway);
  const session = { 'Mcp-Session-Id': transport.sessionId };
  await transport.terminateSession();
  await untilGone(tree);
  assert.equal((await postToolCall(gateway.origin, 'echo', { message: 'late' }, session)).status, 404);
});

test('a client that vanishes mid-call loses its session after --sessionTimeout', async (scope) => {
  const gateway = await startGateway(scope, [...stdio(everything), ...STATEFUL, '--sessionTimeout', '2000']);
  const transport = over.streamableHttp(gateway.origin);
  const client = await connect(scope, transport);
  await startLongCall(client);
  const tree = treeOf(gateway);
  const session = { 'Mcp-Session-Id': transport.sessionId };
  await client.close();
  await untilGone(tree);
  assert.equal((await postToolCall(gateway.origin, 'echo', { message: 'late' }, session)).status, 404);
});

test('TERM to the gateway mid-call ends the whole tree', async (scope) => {
  const gateway = await startGateway(scope, [...NPX, ...STATEFUL]);
  await startLongCall(await connect(scope, over.streamableHttp(gateway.origin)));
  const tree = treeOf(gateway);
  assert.equal(await gateway.stop(), 0);
  await untilGone(tree);
});
