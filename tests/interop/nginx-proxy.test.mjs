// Behind nginx as it comes: HTTP/1.0 towards the gateway, and responses buffered unless they say otherwise.
// A question completes only if its event is not held back.

import { connect, over } from './support/clients.mjs';
import { checkCallsAndQuestions, everything } from './support/everything.mjs';
import { startGateway, STATEFUL, STATELESS, stdio } from './support/gateway.mjs';
import { startNginx } from './support/nginx.mjs';
import { test } from './support/test.mjs';

// nginx passes no WebSocket without these.
const UPGRADE = 'proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;';

for (const [mode, transport, flags, directives = ''] of [
  ['stateless', 'streamableHttp', STATELESS],
  ['stateful', 'streamableHttp', STATEFUL],
  ['sse', 'sse', []],
  ['ws', 'ws', ['--outputTransport', 'ws'], UPGRADE],
]) {
  test(`a client works through a plain proxy_pass, ${mode}`, async (scope) => {
    const gateway = await startGateway(scope, [...stdio(everything), ...flags]);
    const nginx = await startNginx(
      scope,
      (address) => `server { listen ${address}; location / { proxy_pass ${gateway.origin}; ${directives} } }`,
    );
    await checkCallsAndQuestions(await connect(scope, over[transport](nginx.origin)));
  });
}
