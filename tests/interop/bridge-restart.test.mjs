// The bridge's client goes on working after the remote is killed and restarted.
// server-everything does not answer a forgotten session with 404: over Streamable HTTP it says 400, and over SSE
// it never answers.

import assert from 'node:assert/strict';
import { ErrorCode } from '@modelcontextprotocol/sdk/types.js';
import { callText, connect, overBridge, urlOf } from './support/clients.mjs';
import { checkEcho, checkElicitation, startRemoteEverything } from './support/everything.mjs';
import { test } from './support/test.mjs';

async function connectToRemote(scope, transport) {
  const remote = await startRemoteEverything(scope, transport);
  const client = await connect(scope, overBridge(scope, [`--${transport}`, urlOf[transport](remote.origin)]));
  await checkEcho(client);
  return { remote, client };
}

async function checkRecovery(scope, transport, { remote, client }) {
  await startRemoteEverything(scope, transport, remote.port);
  await checkEcho(client);
  // The tool exists only if the new handshake declared the client's capabilities again.
  await checkElicitation(client);
}

for (const transport of ['streamableHttp', 'sse']) {
  test(`the first call after a restart succeeds over ${transport}`, async (scope) => {
    const bridged = await connectToRemote(scope, transport);
    await bridged.remote.stop('SIGKILL');
    await checkRecovery(scope, transport, bridged);
  });

  test(`a call while the remote is down fails with the cause over ${transport}`, async (scope) => {
    const bridged = await connectToRemote(scope, transport);
    await bridged.remote.stop('SIGKILL');
    // The first may go out on a connection that the bridge has not yet seen close.
    await assert.rejects(checkEcho(bridged.client), { name: 'McpError' });
    await assert.rejects(checkEcho(bridged.client), /refused/i);
    await checkRecovery(scope, transport, bridged);
  });

  test(`a call that the crash interrupts fails and is not run again over ${transport}`, async (scope) => {
    const bridged = await connectToRemote(scope, transport);
    const running = Promise.withResolvers();
    const options = { onprogress: running.resolve, timeout: 40_000 };
    const outcome = callText(
      bridged.client,
      'trigger-long-running-operation',
      { duration: 10, steps: 100 },
      options,
    ).catch((error) => error);
    await running.promise;
    await bridged.remote.stop('SIGKILL');
    await checkRecovery(scope, transport, bridged);

    const error = await outcome;
    assert.equal(error.name, 'McpError', `the call ended with: ${error}`);
    assert.notEqual(error.code, ErrorCode.RequestTimeout, 'the bridge never replied');
  });
}
