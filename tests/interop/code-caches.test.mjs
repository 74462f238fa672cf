// What Node and Python compile is kept for the next child, where no other sandboxed server can change it.

import assert from 'node:assert/strict';
import { chmodSync, chownSync, copyFileSync, existsSync, readdirSync, rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { environmentFor, fileOf, hasSandbox, nodeServer, PYTHON_SERVER } from './support/launchers.mjs';
import { pythonRegistry, serve, serveEntry, write } from './support/launchers.mjs';
import { checkout, tidegate } from './support/paths.mjs';
import { outputOf } from './support/process.mjs';
import { eventually, test } from './support/test.mjs';

const PYTHON = '/usr/bin/python3';
const USER = 54325;

function pythonEntry(scope, keys) {
  const cwd = write(scope.temporaryDirectory(), { 'server.py': PYTHON_SERVER });
  chmodSync(cwd, 0o755);
  return { command: PYTHON, args: ['server.py'], cwd, stateful: false, ...keys };
}

/** Returns the cache, once a second child has used what the first one compiled. */
async function assertBytecodeIsKept(gateway) {
  const { compiled, env } = await gateway.self();
  assert.match(env.PYTHONPYCACHEPREFIX, /tidegate\/code-/);
  assert(compiled.startsWith(env.PYTHONPYCACHEPREFIX));
  const written = statSync(compiled).mtimeMs;
  assert.equal(statSync((await gateway.self()).compiled).mtimeMs, written);
  return env.PYTHONPYCACHEPREFIX;
}

test("Node's compile cache is filled by the time that a child has ended", async (scope) => {
  const cwd = write(scope.temporaryDirectory(), { 'server.js': nodeServer('1') });
  const gateway = await serveEntry(scope, { command: process.execPath, args: ['server.js'], cwd, stateful: false });
  const cache = (await gateway.self()).env.NODE_COMPILE_CACHE;
  const files = () => readdirSync(cache, { recursive: true, withFileTypes: true }).filter((it) => it.isFile());
  await eventually('the cache has a file', () => files().length > 0);
});

test("a sandboxed Python's bytecode is kept, whether or not uv starts it", async (scope) => {
  if (!(await hasSandbox(scope))) return;
  const { entry } = await pythonRegistry(scope);
  const ofUv = { ...entry, env: { ...entry.env, UV_CACHE_DIR: undefined, UV_PYTHON: PYTHON }, stateful: false };
  for (const server of [pythonEntry(scope), ofUv]) {
    await assertBytecodeIsKept(await serveEntry(scope, { ...server, sandbox: true }));
  }
  const unwanted = pythonEntry(scope, { sandbox: true, env: { PYTHONDONTWRITEBYTECODE: '1' } });
  assert.equal((await (await serveEntry(scope, unwanted)).self()).env.PYTHONPYCACHEPREFIX, undefined);
});

test("another user's Python has no launcher, and keeps its bytecode in a folder of that user's alone", async (scope) => {
  const entry = pythonEntry(scope, { childUser: `${USER}:${USER}` });
  if (process.getuid() !== 0) {
    const argv = ['sh', '-c', '! "$0" --config "$1" --check 2>&1', tidegate, fileOf(scope, entry)];
    return assert.match(await outputOf(scope, 'the check', argv), /needs a gateway that runs as root/);
  }
  // The checkout may be closed to that user.
  for (const name of ['uv', 'uvx']) copyFileSync(join(checkout, 'target/tools/uv/bin', name), join(entry.cwd, name));
  const registry = await pythonRegistry(scope);
  chownSync(registry.cache, USER, USER);
  const env = { ...registry.entry.env, UV_PYTHON: PYTHON, UV_NO_CONFIG: '1', HOME: registry.cache };
  for (const server of [entry, { ...entry, command: join(entry.cwd, 'uvx'), args: ['tide'], env }]) {
    const gateway = await serveEntry(scope, server);
    const folder = dirname(await assertBytecodeIsKept(gateway));
    scope.defer(() => rmSync(folder, { recursive: true }));
    const { uid, mode } = statSync(folder);
    assert.deepEqual([uid, mode & 0o777, (await gateway.self()).parent], [USER, 0o700, gateway.pid]);
  }
});

test('a sandboxed server can write to its own cache, and to none that another runs', async (scope) => {
  if (!(await hasSandbox(scope))) return;
  const env = environmentFor(scope);
  const twins = [pythonEntry(scope, { sandbox: true }), pythonEntry(scope, { sandbox: true })];
  const gateways = await Promise.all(twins.map((entry) => serveEntry(scope, entry, env)));
  const caches = await Promise.all(gateways.map(assertBytecodeIsKept));
  const { wrote } = await gateways[0].self({}, { write: [...caches, dirname(dirname(caches[0]))] });
  assert.deepEqual(wrote, [true, false, false]);
  assert(!existsSync(join(caches[1], 'planted')));
});

test("a cache that another server's allowWrite covers is not used", async (scope) => {
  if (!(await hasSandbox(scope))) return;
  const env = environmentFor(scope);
  const writer = pythonEntry(scope, { sandbox: true, allowWrite: [env.XDG_CACHE_HOME] });
  const mcpServers = { tide: pythonEntry(scope, { sandbox: true }), writer };
  const folder = write(scope.temporaryDirectory(), { 'mcp.json': JSON.stringify({ mcpServers }) });
  const gateway = await serve(scope, ['--config', join(folder, 'mcp.json')], env, '/tide');
  assert.equal((await gateway.self()).env.PYTHONPYCACHEPREFIX, undefined);
});
