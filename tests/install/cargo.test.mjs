import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { checkout } from '../interop/support/paths.mjs';
import { test } from '../interop/support/test.mjs';
import { checkDemo, inDirectory, run, version } from './support.mjs';

const SLOW = { timeout: 20 * 60_000 };

async function checkInstall(scope, name, ...source) {
  const root = scope.temporaryDirectory();
  // Each source keeps its own build directory, or cargo would take the first build for the second.
  const options = ['--debug', '--locked', '--no-track', '--root', root, '--target-dir', buildDirectory(name)];
  await run(scope, ...inDirectory(root, ['cargo', 'install', ...options, ...source]));
  assert.deepEqual(readdirSync(root, { recursive: true }).sort(), ['bin', 'bin/tidegate']);
  await checkDemo(scope, [join(root, 'bin/tidegate')]);
}

const buildDirectory = (name) => join(checkout, 'target/install', name);

test(
  'the packaged crate installs only tidegate, which serves the demo',
  async (scope) => {
    const scratch = scope.temporaryDirectory();
    await run(scope, 'cargo', 'package', '--locked', '--allow-dirty', '--no-verify', '--target-dir', scratch);
    // Without --touch the files would look older than an earlier build of them.
    await run(scope, 'tar', '--touch', '-xzf', join(scratch, `package/tidegate-${version}.crate`), '-C', scratch);
    await checkInstall(scope, 'crate', '--path', join(scratch, `tidegate-${version}`));
  },
  SLOW,
);

test(
  'the last commit installs only tidegate, which serves the demo',
  async (scope) => {
    const commit = (await run(scope, 'git', 'rev-parse', 'HEAD')).trim();
    await checkInstall(scope, 'git', '--git', `file://${checkout}`, '--rev', commit, 'tidegate');
  },
  SLOW,
);
