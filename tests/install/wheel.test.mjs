import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from '../interop/support/test.mjs';
import { checkDemo, dist, machineOf, MACHINES, run } from './support.mjs';

const FROM_DIST = ['--no-index', '--find-links', dist()];

test('twine accepts the wheels', async (scope) => {
  const wheels = readdirSync(dist()).filter((name) => name.endsWith('.whl'));
  assert.equal(wheels.length, 3);
  await run(scope, 'twine', 'check', '--strict', ...wheels.map((name) => dist(name)));
});

for (const [platform, cpu] of [
  ['musllinux_1_1_x86_64', 'x64'],
  ['manylinux2014_aarch64', 'arm64'],
  ['manylinux_2_17_armv7l', 'arm'],
]) {
  test(`pip finds the binary for ${platform}`, async (scope) => {
    const target = scope.temporaryDirectory();
    await run(scope, 'pip', 'install', ...FROM_DIST, '--no-deps', '--platform', platform, '-t', target, 'tidegate');
    assert.equal(machineOf(join(target, 'bin/tidegate')), MACHINES[cpu]);
  });
}

test('what pip installs serves the demo', async (scope) => {
  const environment = scope.temporaryDirectory();
  await run(scope, 'python3', '-m', 'venv', '--without-pip', environment);
  await run(scope, 'pip', '--python', join(environment, 'bin/python'), 'install', ...FROM_DIST, 'tidegate');
  await checkDemo(scope, [join(environment, 'bin/tidegate')]);
});

test('uvx serves the demo', async (scope) => {
  const env = { UV_CACHE_DIR: scope.temporaryDirectory(), UV_TOOL_DIR: scope.temporaryDirectory() };
  await checkDemo(scope, ['uvx', '--offline', ...FROM_DIST, 'tidegate'], { env });
});
