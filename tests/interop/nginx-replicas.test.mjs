// Three replicas behind docs/deploy/nginx.conf, with nothing but its addresses changed.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { callText, connect, over } from './support/clients.mjs';
import { postToolCall, startGateway, STATEFUL, STATELESS } from './support/gateway.mjs';
import { startNginx } from './support/nginx.mjs';
import { checkout } from './support/paths.mjs';
import { eventually, test, times } from './support/test.mjs';

const DOCUMENTED_PORTS = { a: 8001, b: 8002, c: 8003 };
const IDS = Object.keys(DOCUMENTED_PORTS);

async function startCluster(scope, flags) {
  const replicas = {};
  for (const id of IDS)
    replicas[id] = await startGateway(scope, ['--demo', ...flags, '--instanceId', id], `replica ${id}`);
  return { replicas, origin: await startBalancer(scope, replicas) };
}

async function startBalancer(scope, replicas) {
  const documented = readFileSync(join(checkout, 'docs/deploy/nginx.conf'), 'utf8');
  const site = (address) =>
    documented.replace(/listen 8000;/, `listen ${address};`).replace(/127\.0\.0\.1:(800\d)\b/g, (_, port) => {
      const id = IDS.find((candidate) => DOCUMENTED_PORTS[candidate] === Number(port));
      return `127.0.0.1:${replicas[id].port}`;
    });
  return (await startNginx(scope, site)).origin;
}

/** Puts one plain HTTP server in the place of every replica. */
async function startBalancerOver(scope, handler) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  scope.defer(() => server.close());
  return startBalancer(scope, Object.fromEntries(IDS.map((id) => [id, server.address()])));
}

/** Connects clients until each replica has issued an id. */
async function connectToEachReplica(scope, origin) {
  const clients = {};
  for (let attempt = 0; attempt < 30 && Object.keys(clients).length < IDS.length; attempt++) {
    const transport = over.streamableHttp(origin);
    const client = await connect(scope, transport);
    clients[transport.sessionId.split('.')[0]] = client;
  }
  assert.deepEqual(Object.keys(clients).sort(), IDS);
  return clients;
}

async function checkEchoAndGreeting(client) {
  assert.match(await callText(client, 'echo', { text: 'through nginx' }), /through nginx/);
  assert.match(await callText(client, 'greet'), /Ada/);
}

for (const [mode, flags] of Object.entries({ stateless: STATELESS, stateful: STATEFUL })) {
  test(`clients of every replica complete calls and elicitations, ${mode}`, async (scope) => {
    const { origin } = await startCluster(scope, flags);
    const clients = Object.values(await connectToEachReplica(scope, origin));
    for (let round = 0; round < IDS.length; round++) await Promise.all(clients.map(checkEchoAndGreeting));
  });
}

for (const transport of ['sse', 'ws']) {
  test(`clients over ${transport} complete calls and elicitations`, async (scope) => {
    const { origin } = await startCluster(scope, ['--outputTransport', 'all']);
    await times(2 * IDS.length, async () => checkEchoAndGreeting(await connect(scope, over[transport](origin))));
  });
}

test('stopping a replica under load fails no plain stateless call', async (scope) => {
  const { origin, replicas } = await startCluster(scope, STATELESS);
  const sdkClient = (await connectToEachReplica(scope, origin)).b;

  async function callPlainly(text) {
    const response = await postToolCall(origin, 'echo', { text });
    const body = await response.text();
    assert.equal(response.status, 200, body);
    return JSON.parse(body).result.content[0].text;
  }
  const callWithStoppedReplicasId = (text) => callText(sdkClient, 'echo', { text });

  let answered = 0;
  let wanted = 20_000;
  scope.defer(() => (wanted = 0));
  const load = times(8, async (worker) => {
    const call = worker < 2 ? callWithStoppedReplicasId : callPlainly;
    while (answered < wanted) {
      const text = `worker ${worker} after ${answered}.`;
      assert((await call(text)).includes(text));
      answered += 1;
    }
  });

  async function stopOneReplica() {
    await eventually('the load is running', () => answered >= 200);
    assert.equal(await replicas.b.stop(), 0);
    assert(answered < wanted, 'the load ended before the replica did');
    wanted = answered + 200;
  }
  await Promise.all([load, stopOneReplica()]);
});

test("a stopped replica's sessions get 404, and the others go on", async (scope) => {
  const { origin, replicas } = await startCluster(scope, STATEFUL);
  const clients = await connectToEachReplica(scope, origin);
  assert.equal(await replicas.b.stop(), 0);

  await assert.rejects(callText(clients.b, 'echo', { text: 'lost' }), { code: 404 });
  await checkEchoAndGreeting(clients.a);
  await checkEchoAndGreeting(clients.c);
  await checkEchoAndGreeting(await connect(scope, over.streamableHttp(origin)));
});

test('replicas that have answered 503 get the very next request', async (scope) => {
  let status = 503;
  const origin = await startBalancerOver(scope, (request, response) => response.writeHead(status).end());
  assert.equal((await postToolCall(origin, 'echo', {})).status, 503);
  status = 200;
  assert.equal((await postToolCall(origin, 'echo', {})).status, 200);
});

test('a header with an underscore in its name reaches the replica', async (scope) => {
  const origin = await startBalancerOver(scope, (request, response) =>
    response.end(request.headers['mcp-param-user_id']),
  );
  assert.equal(await (await postToolCall(origin, 'echo', {}, { 'Mcp-Param-user_id': '7' })).text(), '7');
});
