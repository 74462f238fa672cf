// Real clients get in with a token and over TLS, and are kept out without the token.

import assert from 'node:assert/strict';
import { createAuthority } from './support/certificates.mjs';
import { callText, connect, over, urlOf } from './support/clients.mjs';
import { checkPythonClient, everything } from './support/everything.mjs';
import { startGateway, STATEFUL, stdio } from './support/gateway.mjs';
import { descendants } from './support/process.mjs';
import { test } from './support/test.mjs';

const bearing = (token) => ({ requestInit: { headers: { Authorization: `Bearer ${token}` } } });

for (const transport of ['streamableHttp', 'sse']) {
  test(`only the right token gets an SDK client in over ${transport}`, async (scope) => {
    const gateway = await startGateway(scope, [
      '--demo',
      '--outputTransport',
      transport,
      '--stateful',
      '--authToken',
      'sesame',
    ]);
    await assert.rejects(connect(scope, over[transport](gateway.origin)), { code: 401 });
    await assert.rejects(connect(scope, over[transport](gateway.origin, bearing('barley'))), { code: 401 });
    assert.deepEqual(descendants(gateway.pid), []);

    const client = await connect(scope, over[transport](gateway.origin, bearing('sesame')));
    assert.match(await callText(client, 'greet'), /Ada/);
    assert.doesNotMatch(gateway.log.text, /sesame|barley/);
  });
}

test('the Python client, on OpenSSL, completes a session with the TLS listener', async (scope) => {
  const { caFile, issue } = createAuthority(scope);
  const { certificate, key } = issue();
  const { port } = await startGateway(scope, [
    ...stdio(everything),
    ...STATEFUL,
    '--tlsCert',
    certificate,
    '--tlsKey',
    key,
  ]);
  await checkPythonClient(scope, 1, 'streamableHttp', urlOf.streamableHttp(`https://127.0.0.1:${port}`), {
    SSL_CERT_FILE: caFile,
  });
});
