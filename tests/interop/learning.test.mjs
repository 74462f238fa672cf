// The real npx and uv are asked once what they would start, and no launcher stays beside a server.

import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { environmentFor, fileOf, hasSandbox, nodeServer, npmRegistry, PYTHON_SERVER } from './support/launchers.mjs';
import { serveCommand, serveEntry, write } from './support/launchers.mjs';
import { tidegate } from './support/paths.mjs';
import { outputOf } from './support/process.mjs';
import { test, times } from './support/test.mjs';

const SLOW = { timeout: 180_000 };
const ARGUMENTS = ['two words', "it's", '$HOME', '[a]', '', '--yes'];

async function assertSameAsWritten(scope, entry) {
  const env = environmentFor(scope);
  const seen = [];
  for (const asWritten of [false, true]) {
    const gateway = await serveEntry(scope, { ...entry, asWritten }, env);
    const { parent, ...self } = await gateway.self();
    assert.equal(parent === gateway.pid, !asWritten);
    // These are a shell's own.
    for (const name of ['_', 'SHLVL', 'OLDPWD']) delete self.env[name];
    seen.push(self);
    await gateway.stop();
  }
  assert.deepEqual(seen[0], seen[1]);
  assert.deepEqual(seen[0].argv, ARGUMENTS);
  return seen[0];
}

for (const [command, ...args] of [
  ['npx', '-y', 'tide'],
  ['npm', 'exec', '--yes', '--package=tide', '--', 'tide'],
]) {
  const body = async (scope) => {
    const { entry } = await npmRegistry(scope);
    const cwd = scope.temporaryDirectory();
    const self = await assertSameAsWritten(scope, { ...entry, command, args: [...args, ...ARGUMENTS], cwd });
    assert(self.isInstalled, 'the install script has run');
    assert.match(self.env.NODE_COMPILE_CACHE, /tidegate\/code-/);
  };
  test(`a server of ${command} gets the arguments, variables and folder that it gets as written`, body, SLOW);
}

for (const words of [['server.py'], ['python', 'server.py'], ['-m', 'server'], ['inline.py']]) {
  const body = async (scope) => {
    const folder = write(scope.temporaryDirectory(), {
      'pyproject.toml': '[project]\nname = "tide"\nversion = "1"\nrequires-python = ">=3.8"\n',
      'server.py': PYTHON_SERVER,
      'inline.py': `# /// script\n# dependencies = []\n# ///\n${PYTHON_SERVER}`,
    });
    const args = ['--directory', folder, 'run', '--cache-dir', join(folder, 'cache'), ...words, ...ARGUMENTS];
    await assertSameAsWritten(scope, { command: 'uv', args, env: { LC_ALL: 'C.UTF-8' } });
  };
  test(`uv run ${words.join(' ')} gets the environment that it gets as written`, body, SLOW);
}

test('children that start together share one answer, and later ones need no registry', async (scope) => {
  const npm = await npmRegistry(scope);
  const gateway = await serveCommand(scope, npm.entry);
  for (const { parent } of await times(3, gateway.self)) assert.equal(parent, gateway.pid);
  const { requests } = npm;
  await gateway.self();
  assert.equal(npm.requests, requests);
});

test('a program that has gone is fetched again', async (scope) => {
  const npm = await npmRegistry(scope);
  const gateway = await serveCommand(scope, npm.entry);
  await gateway.self();
  rmSync(join(npm.cache, '_npx'), { recursive: true });
  assert.equal((await gateway.self()).parent, gateway.pid);
});

test('a program that fails without its launcher is run as written, and the call is not lost', async (scope) => {
  const npm = await npmRegistry(scope);
  const check = `if (require('fs').readFileSync('/proc/' + process.ppid + '/comm', 'utf8') === 'tidegate\\n') process.exit(3);`;
  npm.publish('1.0.0', nodeServer('1.0.0').replace('\n', `\n${check}\n`));
  const gateway = await serveCommand(scope, npm.entry);
  for (const _ of [1, 2]) assert.notEqual((await gateway.self()).parent, gateway.pid, `call ${_}`);
  assert.equal(gateway.log.text.split('so it is run as written').length, 2);
});

test('--check names the program, unless the command is run as written', async (scope) => {
  const file = fileOf(scope, (await npmRegistry(scope)).entry);
  const check = (...flags) =>
    outputOf(scope, 'the check', [tidegate, '--config', file, '--check', ...flags], { env: environmentFor(scope) });
  assert.match(await check(), /tide: ok, .*, runs \/.*\.bin\/tide\n/);
  assert.doesNotMatch(await check('--asWritten'), /runs/);
});

test('each sandboxed child has its own home, and no launcher', async (scope) => {
  const npm = await npmRegistry(scope);
  const flags = ['--sandbox', '--passEnv', 'npm_config_registry', '--passEnv', 'npm_config_audit'];
  if (!(await hasSandbox(scope))) return;
  const gateway = await serveCommand(scope, npm.entry, flags);
  for (const { parent, env } of [await gateway.self(), await gateway.self()]) {
    assert.equal(parent, gateway.pid);
    assert.equal(env.npm_config_userconfig, `${env.HOME}/.npmrc`);
  }
});

test('a first install from a slow registry leaves no launcher either', async (scope) => {
  const npm = await npmRegistry(scope);
  npm.trouble = 'dawdles';
  const gateway = await serveCommand(scope, npm.entry);
  assert.equal((await gateway.self()).parent, gateway.pid);
});
