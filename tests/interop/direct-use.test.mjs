// Real servers' jobs give the same results through a gateway with default flags as when a client starts the server.

import assert from 'node:assert/strict';
import * as stdio2 from '@modelcontextprotocol/client/stdio';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { connect, connectModern, over, overModernHttp } from './support/clients.mjs';
import { tidegate } from './support/paths.mjs';
import { environment, startListener } from './support/process.mjs';
import { configOf, launcherEnvironment, realServers, servePage, using } from './support/real-servers.mjs';
import { test } from './support/test.mjs';

const SLOW = { timeout: 900_000 };

const ERAS = {
  legacy: {
    Stdio: StdioClientTransport,
    directly: connect,
    through: (scope, origin) => connect(scope, over.streamableHttp(origin)),
  },
  modern: {
    Stdio: stdio2.StdioClientTransport,
    directly: (scope, transport) => connectModern(scope, transport, { mode: 'auto' }),
    through: (scope, origin) => connectModern(scope, overModernHttp(origin)),
  },
};

async function resultsDirectly(scope, era, servers) {
  const results = {};
  for (const [name, { entry, job, expected }] of servers) {
    const env = { ...environment, ...launcherEnvironment, ...entry.env };
    const transport = new era.Stdio({ ...entry, env, stderr: 'pipe' });
    scope.record(name, transport.stderr);
    const client = await era.directly(scope, transport);
    results[name] = await job(using(client));
    assert.match(JSON.stringify(results[name]), expected);
    await client.close();
  }
  return results;
}

/** The port is a variable, so that the only flag is --config. */
function startGateway(scope, servers) {
  const env = { ...launcherEnvironment, TIDEGATE_PORT: '0' };
  return startListener(scope, 'the gateway', [tidegate, ...configOf(scope, servers)], { env });
}

for (const [name, era] of Object.entries(ERAS)) {
  test(
    `a ${name} client gets what it gets from its own copies of the servers`,
    async (scope) => {
      const page = await servePage(scope);
      const direct = await resultsDirectly(scope, era, realServers(scope, page));

      const servers = realServers(scope, page);
      const gateway = await startGateway(scope, servers);
      const client = await era.through(scope, gateway.origin);
      const through = {};
      for (const [name, { job }] of servers) through[name] = await job(using(client, `${name}__`));
      assert.deepEqual(through, direct);

      // It closes without DELETE, as one that crashes would.
      await client.close();
      const restarted = using(await era.through(scope, gateway.origin), 'playwright__');
      assert.equal(await restarted.call('browser_snapshot'), direct.playwright.at(-1));
    },
    SLOW,
  );
}
