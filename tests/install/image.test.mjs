import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from '../interop/support/test.mjs';
import { IMAGE, startContainer, unpack } from './containers.mjs';
import { checkEcho, machineOf, MACHINES } from './support.mjs';

for (const [cpu, platform] of Object.entries({
  x64: ['--override-arch=amd64'],
  arm64: ['--override-arch=arm64'],
  arm: ['--override-arch=arm', '--override-variant=v7'],
})) {
  test(`the image holds only the binary for ${cpu} and the licences`, async (scope) => {
    const { root } = await unpack(scope, IMAGE, platform);
    assert.deepEqual(readdirSync(root), ['licenses', 'tidegate']);
    assert.equal(machineOf(join(root, 'tidegate')), MACHINES[cpu]);
  });
}

test('the entry point serves the demo as PID 1, and exits 0 on TERM', async (scope) => {
  const container = await startContainer(scope, await unpack(scope, IMAGE));
  await checkEcho(container.origin);
  assert.equal(await container.stop(), 0);
});
