// The SDK's stdio client reaches server-everything, in that server's own network modes, through the bridge.

import assert from 'node:assert/strict';
import { callText, connect, over, overBridge, urlOf } from './support/clients.mjs';
import { checkCallsAndQuestions, checkEcho, startRemoteEverything } from './support/everything.mjs';
import { startGateway, STATEFUL } from './support/gateway.mjs';
import { eventually, test, times } from './support/test.mjs';

const SESSION_ENDED = { streamableHttp: /session termination request/, sse: /Client Disconnected/ };

for (const transport of ['streamableHttp', 'sse']) {
  test(`calls, progress and questions cross the bridge to ${transport}`, async (scope) => {
    const remote = await startRemoteEverything(scope, transport);
    const bridge = overBridge(scope, [`--${transport}`, urlOf[transport](remote.origin)]);
    const client = await connect(scope, bridge, { can: ['elicitation', 'sampling', 'roots'] });
    assert.equal(client.getServerVersion().name, 'mcp-servers/everything');
    await checkCallsAndQuestions(client);
    await times(20, (index) => checkEcho(client, `call ${index}`));
    // Over Streamable HTTP this question comes on the GET stream, not on the call's own.
    assert.match(await callText(client, 'get-roots-list'), /file:\/\/\/home\/Ada/);

    await client.close();
    await eventually('the remote session ends', () => SESSION_ENDED[transport].test(remote.log.text));
  });
}

test('an SSE server is republished as Streamable HTTP', async (scope) => {
  const remote = await startRemoteEverything(scope, 'sse');
  const { origin } = await startGateway(scope, ['--sse', urlOf.sse(remote.origin), ...STATEFUL]);
  await checkCallsAndQuestions(await connect(scope, over.streamableHttp(origin)));
});
