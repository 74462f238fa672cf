// Which version of a launcher's server runs: after a refresh or a reload, without the registry, and for each caller.

import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { environmentFor, fileOf, hasSandbox, npmRegistry, pythonRegistry } from './support/launchers.mjs';
import { PYTHON_SERVER, serve, serveCommand, serveEntry, write } from './support/launchers.mjs';
import { eventually, test } from './support/test.mjs';

const REGISTRIES = { npx: npmRegistry, uvx: pythonRegistry };

/** The version that a call gets from a server that runs without its launcher. */
async function versionAt(gateway, headers) {
  const { version, parent } = await gateway.self(headers);
  assert.equal(parent, gateway.pid);
  return version;
}

for (const [launcher, makeRegistry] of Object.entries(REGISTRIES)) {
  test(`${launcher} is asked again in the background, and a failure leaves its last answer`, async (scope) => {
    const registry = await makeRegistry(scope);
    const gateway = await serveCommand(scope, registry.entry, ['--launcherRefresh', '1s', '--logLevel', 'debug']);
    const answers = () => gateway.log.text.split('Server default runs').length;
    assert.equal(await versionAt(gateway), '1.0.0');
    registry.publish('2.0.0');
    // The first of these may have been asked for before.
    const before = answers();
    await eventually('two more answers have come', () => answers() >= before + 2);
    assert.equal(await versionAt(gateway), '2.0.0');
    registry.trouble = 'refuses';
    await eventually('a question has failed', () => gateway.log.text.includes('did not say what it would start'));
    assert.equal(await versionAt(gateway), '2.0.0');
  });

  test(`${launcher} is asked once, and again at a reload`, async (scope) => {
    const registry = await makeRegistry(scope);
    const gateway = await serveEntry(scope, { ...registry.entry, stateful: false });
    assert.equal(await versionAt(gateway), '1.0.0');
    assert.match(await gateway.runs(), /bin\/tide$/);
    registry.publish('2.0.0');
    assert.equal(await versionAt(gateway), '1.0.0');
    gateway.child.kill('SIGHUP');
    await gateway.until('has reloaded', () => /reloaded/i.test(gateway.log.text));
    assert.equal(await versionAt(gateway), '2.0.0');
  });

  test(`each caller's variables choose what ${launcher} starts for it`, async (scope) => {
    const [usual, own] = [await makeRegistry(scope), await makeRegistry(scope)];
    own.publish('2.0.0');
    const callers = { ana: { token: 'ana-token' }, bo: { token: 'bo-token', env: { ...own.entry.env, MINE: 'bo' } } };
    const file = join(write(scope.temporaryDirectory(), { callers: JSON.stringify({ callers }) }), 'callers');
    const gateway = await serveCommand(scope, usual.entry, ['--callers', file]);
    const [ana, bo] = ['ana-token', 'bo-token'].map((token) => ({ 'X-API-Key': token }));
    assert.deepEqual([await versionAt(gateway, bo), await versionAt(gateway, ana)], ['2.0.0', '1.0.0']);
    const requests = own.requests + usual.requests;
    assert.deepEqual([(await gateway.self(bo)).env.MINE, (await gateway.self(ana)).env.MINE], ['bo', undefined]);
    assert.equal(own.requests + usual.requests, requests);
  });
}

test('a new gateway gets the new version, or the one that has run if its registry fails', async (scope) => {
  async function outlast(makeRegistry, trouble) {
    const registry = await makeRegistry(scope);
    const version = async () => versionAt(await serveCommand(scope, registry.entry));
    assert.equal(await version(), '1.0.0');
    registry.publish('2.0.0');
    if (trouble === 'refuses') assert.equal(await version(), '2.0.0');
    registry.trouble = trouble;
    assert.equal(await version(), trouble === 'refuses' ? '2.0.0' : '1.0.0', `${makeRegistry.name} ${trouble}`);
  }
  // They mostly wait, so they run together.
  const troubles = ['refuses', 'resets', 'hangs'];
  await Promise.all(Object.values(REGISTRIES).flatMap((make) => troubles.map((trouble) => outlast(make, trouble))));
});

test("a caller's variable that each start must follow has the command run as written", async (scope) => {
  const folder = write(scope.temporaryDirectory(), { 'server.py': PYTHON_SERVER, vars: 'TIDE=low' });
  const callers = { bo: { token: 'bo-token', env: { UV_ENV_FILE: join(folder, 'vars') } } };
  write(folder, { callers: JSON.stringify({ callers }) });
  const entry = { command: 'uv', args: ['run', '--no-project', 'python', 'server.py'], cwd: folder, stateful: false };
  const flags = ['--config', fileOf(scope, entry), '--callers', join(folder, 'callers')];
  const gateway = await serve(scope, flags, environmentFor(scope), '/tide');
  const tide = async () => (await gateway.self({ 'X-API-Key': 'bo-token' })).env.TIDE;
  assert.equal(await tide(), 'low');
  writeFileSync(join(folder, 'vars'), 'TIDE=high');
  assert.equal(await tide(), 'high');
});

/** Stops a gateway while its npm is installing, and returns whether the next one's server is installed whole. */
async function isWholeAfter(scope, signal, { first = [], next = first, folder = scope.temporaryDirectory() } = {}) {
  const { entry } = await npmRegistry(scope);
  const env = { ...entry.env, HELD: join(folder, 'held'), npm_config_cache: join(folder, 'npm') };
  const file = fileOf(scope, { ...entry, args: ['-y', 'tide@1.0.0'], env });
  const ownEnv = environmentFor(scope);
  const gateway = await serve(scope, ['--config', file, ...first], ownEnv, '/tide');
  await gateway.until('is installing', () => existsSync(env.HELD));
  await gateway.stop(signal);
  return (await (await serve(scope, ['--config', file, ...next], ownEnv, '/tide')).self()).isInstalled;
}

test('a gateway that stops while npm is installing leaves nothing that would break a direct start', async (scope) => {
  assert(await isWholeAfter(scope, 'SIGTERM', { next: ['--asWritten'] }));
});

test('an installation that was killed halfway is made again, in a sandbox too', async (scope) => {
  assert(await isWholeAfter(scope, 'SIGKILL'));
  const folder = scope.temporaryDirectory();
  const first = (await hasSandbox(scope)) ? ['--sandbox', '--allowWrite', folder] : [];
  assert(await isWholeAfter(scope, 'SIGKILL', { first, folder }));
});
