// A server's questions reach the client whose call caused them, and no other, even without a session.

import assert from 'node:assert/strict';
import { callText, connect, over } from './support/clients.mjs';
import { checkElicitation, checkSampling, everything } from './support/everything.mjs';
import { startGateway, STATEFUL, STATELESS, stdio } from './support/gateway.mjs';
import { eventually, test } from './support/test.mjs';

/** Two clients that answer only once both have been asked, so that the questions overlap. */
async function askTwoAtOnce(scope, origin, check) {
  const asked = { Ada: [], Grace: [] };
  async function ask(name) {
    function onQuestion(params) {
      asked[name].push(params);
      return eventually('both clients are asked', () => Object.values(asked).every((seen) => seen.length > 0));
    }
    await check(await connect(scope, over.streamableHttp(origin), { name, onQuestion }), name);
  }
  await Promise.all(Object.keys(asked).map(ask));
  return asked;
}

for (const [mode, flags] of Object.entries({ stateless: STATELESS, stateful: STATEFUL })) {
  test(`two clients asked at once each get their own question and answer, ${mode}`, async (scope) => {
    const { origin } = await startGateway(scope, [...stdio(everything), ...flags]);

    for (const [name, seen] of Object.entries(await askTwoAtOnce(scope, origin, checkSampling))) {
      assert.equal(seen.length, 1);
      assert.match(seen[0].messages[0].content.text, new RegExp(`from ${name}$`));
    }
    for (const seen of Object.values(await askTwoAtOnce(scope, origin, checkElicitation))) assert.equal(seen.length, 1);
  });
}

for (const [mode, flags] of Object.entries({ stateless: [...STATELESS, '--declareRoots'], stateful: STATEFUL })) {
  test(`a server lists the client's roots, ${mode}`, async (scope) => {
    const { origin } = await startGateway(scope, [...stdio(everything), ...flags]);
    const client = await connect(scope, over.streamableHttp(origin), { can: ['roots'] });
    assert.match(await callText(client, 'get-roots-list'), /file:\/\/\/home\/Ada/);
  });
}

test('a stateless child is told what its client can do, bar roots', async (scope) => {
  const { origin } = await startGateway(scope, [...stdio(everything), ...STATELESS]);
  const client = await connect(scope, over.streamableHttp(origin), { can: ['sampling', 'roots'] });
  const names = (await client.listTools()).tools.map(({ name }) => name);
  const conditional = ['trigger-sampling-request', 'trigger-elicitation-request', 'get-roots-list'];
  assert.deepEqual(
    conditional.filter((name) => names.includes(name)),
    ['trigger-sampling-request'],
  );
});
