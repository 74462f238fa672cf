// Unpacks and starts images without a container engine.

import assert from 'node:assert/strict';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { descendants, startListener } from '../interop/support/process.mjs';
import { dist, LOOPBACK, run, version } from './support.mjs';

export const IMAGE = `oci-archive:${dist(`tidegate-${version}-oci.tar`)}`;

/** Returns the root directory, and the process as the OCI runtime specification describes it. */
export async function unpack(scope, source, platform = []) {
  const scratch = scope.temporaryDirectory();
  await run(scope, 'skopeo', ...platform, 'copy', source, `oci:${scratch}/layout:one`);
  await run(scope, 'umoci', 'unpack', '--image', `${scratch}/layout:one`, `${scratch}/bundle`);
  const { args, env, user } = JSON.parse(readFileSync(`${scratch}/bundle/config.json`, 'utf8')).process;
  return { root: `${scratch}/bundle/rootfs`, args, env, user };
}

/** Runs it as PID 1 and as its own user. It shares our network, so it is kept to a free port of loopback. */
export async function startContainer(scope, { root, args, env, user }) {
  mkdirSync(join(root, 'proc'), { recursive: true });
  const unshare = await startListener(scope, 'the container', [
    ...['env', '-i', ...env, 'unshare', '--pid', '--fork', '--mount-proc', '--root', root],
    ...['--setuid', `${user.uid}`, '--setgid', `${user.gid}`, ...args, ...LOOPBACK],
  ]);
  const [pid] = descendants(unshare.pid);
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');

  // unshare passes no signal on.
  function stop() {
    if (unshare.child.exitCode === null) process.kill(pid, 'SIGTERM');
    return unshare.exited;
  }
  scope.defer(stop);
  assert.match(status, /^NSpid:.*\t1$/m);
  assert.doesNotMatch(status, /^Uid:\t0\t/m);
  return { origin: unshare.origin, stop };
}
