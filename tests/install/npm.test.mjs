import assert from 'node:assert/strict';
import { readdirSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { descendants, exists } from '../interop/support/process.mjs';
import { eventually, test } from '../interop/support/test.mjs';
import { checkDemo, checkEcho, dist, inDirectory, machineOf, MACHINES, run, startDemo, version } from './support.mjs';

/** npm is offered every platform's package, as a registry would offer them, and must choose. */
async function install(scope, ...options) {
  const project = scope.temporaryDirectory();
  const file = (name) => `file:${dist(`${name}-${version}.tgz`)}`;
  const binaries = Object.keys(MACHINES).map((cpu) => `tidegate-linux-${cpu}`);
  const overrides = Object.fromEntries(binaries.map((name) => [name, file(name)]));
  writeFileSync(
    join(project, 'package.json'),
    JSON.stringify({ dependencies: { tidegate: file('tidegate') }, overrides }),
  );
  await run(scope, ...inDirectory(project, ['npm', 'install', '--offline', '--ignore-scripts', ...options]));
  return project;
}

for (const [cpu, machine] of Object.entries(MACHINES)) {
  test(`npm installs only the binary for ${cpu}`, async (scope) => {
    const modules = join(await install(scope, '--cpu', cpu), 'node_modules');
    const packages = readdirSync(modules).filter((name) => !name.startsWith('.'));
    assert.deepEqual(packages, ['tidegate', `tidegate-linux-${cpu}`]);
    assert.equal(machineOf(join(modules, `tidegate-linux-${cpu}/tidegate`)), machine);
  });
}

test('the installed command serves the demo', async (scope) => {
  await checkDemo(scope, [join(await install(scope), 'node_modules/.bin/tidegate')]);
});

for (const [ending, end] of Object.entries({
  'Ctrl-C': (pid) => process.kill(-pid, 'SIGINT'),
  'a TERM to npx alone': (pid) => process.kill(pid, 'SIGTERM'),
})) {
  test(`npx serves the demo with no Node process but its own, and ${ending} leaves nothing`, async (scope) => {
    const npx = await startDemo(scope, inDirectory(await install(scope), ['setsid', 'npx', '--offline', 'tidegate']));
    const tree = descendants(npx.pid);
    scope.defer(() => tree.filter(exists).forEach((pid) => process.kill(pid, 'SIGKILL')));
    const programs = tree.map((pid) => readlinkSync(`/proc/${pid}/exe`));
    assert(!programs.includes(process.execPath), programs.join(' '));
    await checkEcho(npx.origin);

    end(npx.pid);
    await npx.exited;
    await eventually('the gateway has ended', () => !tree.some(exists));
  });
}
