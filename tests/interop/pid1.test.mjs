// The binary works as a FROM scratch container runs it: as PID 1, in a root with no libc, shell or /dev.

import assert from 'node:assert/strict';
import { copyFileSync, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { postToolCall, STATELESS, untilChildless } from './support/gateway.mjs';
import { tidegate } from './support/paths.mjs';
import { descendants, startListener } from './support/process.mjs';
import { test, times } from './support/test.mjs';

async function startAsPid1(scope, flags) {
  const root = scope.temporaryDirectory();
  mkdirSync(join(root, 'proc'));
  copyFileSync(tidegate, join(root, 'tidegate'));
  copyFileSync(tidegate, join(root, 'server'));

  const asRoot = process.getuid() === 0 ? [] : ['--map-root-user'];
  const unshare = await startListener(scope, 'the gateway', [
    ...['unshare', ...asRoot, '--pid', '--fork', '--kill-child', `--mount-proc=${root}/proc`],
    ...['chroot', root, '/tidegate', '--host', '127.0.0.1', '--port', '0', ...STATELESS, ...flags],
  ]);
  // unshare ignores TERM while it waits.
  scope.defer(() => unshare.stop('SIGKILL'));

  const [pid] = descendants(unshare.pid);
  assert.match(readFileSync(`/proc/${pid}/status`, 'utf8'), /^NSpid:.*\t1$/m);
  return { pid, origin: unshare.origin, exited: unshare.exited };
}

for (const { server, flags } of [
  { server: 'a static server', flags: ['--stdio', '/server --demo-server'] },
  { server: 'the demo', flags: ['--demo'] },
]) {
  test(`PID 1 serves 200 calls to ${server}, reaps every child, and exits 0 on TERM`, async (scope) => {
    const gateway = await startAsPid1(scope, flags);
    await times(4, async (worker) => {
      for (let call = 0; call < 50; call++) {
        const text = `call ${call} of worker ${worker}`;
        const reply = await (await postToolCall(gateway.origin, 'echo', { text })).json();
        assert(reply.result?.content[0].text.includes(text), JSON.stringify(reply));
      }
    });
    await untilChildless(gateway);

    process.kill(gateway.pid, 'SIGTERM');
    assert.equal(await gateway.exited, 0);
  });
}
