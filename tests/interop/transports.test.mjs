// The official 1.x clients use server-everything over each transport and under each child policy.

import assert from 'node:assert/strict';
import { connect, over, urlOf } from './support/clients.mjs';
import { checkCallsAndQuestions, checkElicitation, checkPythonClient, everything } from './support/everything.mjs';
import { startGateway, STATEFUL, STATELESS, stdio } from './support/gateway.mjs';
import { test } from './support/test.mjs';

const MODES = [
  { transport: 'streamableHttp', policy: 'stateless', flags: STATELESS, python: true },
  { transport: 'streamableHttp', policy: 'stateful', flags: STATEFUL, python: true },
  { transport: 'streamableHttp', policy: 'spares', flags: [...STATELESS, '--spares', '2'] },
  { transport: 'streamableHttp', policy: 'shared', flags: [...STATELESS, '--shared'] },
  { transport: 'streamableHttp', policy: 'shared sessions', flags: [...STATEFUL, '--shared'] },
  { transport: 'sse', policy: 'shared', flags: [], python: true },
  { transport: 'sse', policy: 'stateful', flags: ['--stateful'] },
  { transport: 'ws', policy: 'shared', flags: ['--outputTransport', 'ws'], python: true },
  { transport: 'ws', policy: 'stateful', flags: ['--outputTransport', 'ws', '--stateful'] },
];

for (const { transport, policy, flags, python } of MODES) {
  test(`the TypeScript client works over ${transport}, ${policy}`, async (scope) => {
    const { origin } = await startGateway(scope, [...stdio(everything), ...flags]);
    const client = await connect(scope, over[transport](origin));
    assert.equal(client.getServerVersion().name, 'mcp-servers/everything');
    assert.deepEqual(await client.ping(), {});
    await checkCallsAndQuestions(client);
  });

  if (python) {
    test(`the Python client works over ${transport}, ${policy}`, async (scope) => {
      const { origin } = await startGateway(scope, [...stdio(everything), ...flags]);
      await checkPythonClient(scope, 1, transport, urlOf[transport](origin));
    });
  }
}

test('one port serves all three transports at once', async (scope) => {
  const { origin } = await startGateway(scope, [...stdio(everything), '--outputTransport', 'all']);
  const useTransport = async ([name, transport]) =>
    checkElicitation(await connect(scope, transport(origin), { name }), name);
  await Promise.all(Object.entries(over).map(useTransport));
});
