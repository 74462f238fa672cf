// Every SDK client numbers its requests and progress tokens alike, so on a shared child they all collide.

import assert from 'node:assert/strict';
import { callText, connect, over } from './support/clients.mjs';
import { checkEcho, everything } from './support/everything.mjs';
import { startGateway, stdio } from './support/gateway.mjs';
import { descendants } from './support/process.mjs';
import { test, times } from './support/test.mjs';

const CLIENTS = 200;

async function checkOwnMessages(client, index) {
  const duration = 0.4 + index / 1000;
  const steps = 2 + (index % 5);
  // Read off the transport: the SDK drops progress that arrives in the same read as the result.
  const seen = [];
  const deliver = client.transport.onmessage;
  client.transport.onmessage = (message) => {
    if (message.method === 'notifications/progress') seen.push(`${message.params.progress}/${message.params.total}`);
    if (message.method === undefined) seen.push('reply');
    deliver(message);
  };

  const text = await callText(client, 'trigger-long-running-operation', { duration, steps }, { onprogress() {} });
  assert(text.endsWith(`Duration: ${duration} seconds, Steps: ${steps}.`), text);
  assert.deepEqual(seen, [...Array.from({ length: steps }, (_, step) => `${step + 1}/${steps}`), 'reply']);
  await checkEcho(client, `client ${index}`);
}

for (const transport of Object.keys(over)) {
  test(`${CLIENTS} clients over ${transport} each get only their own replies and progress`, async (scope) => {
    const gateway = await startGateway(scope, [...stdio(everything), '--outputTransport', transport, '--shared']);
    const clients = await times(CLIENTS, () => connect(scope, over[transport](gateway.origin)));
    await Promise.all(clients.map(checkOwnMessages));
    assert.equal(descendants(gateway.pid).length, 1);
  });
}
