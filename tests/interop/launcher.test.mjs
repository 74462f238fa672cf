// The npm package's launcher, both where Node can replace itself and where it must stay.

import assert from 'node:assert/strict';
import { copyFileSync, mkdirSync, readFileSync, readlinkSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { postToolCall, STATELESS } from './support/gateway.mjs';
import { checkout, tidegate } from './support/paths.mjs';
import { descendants, exists, runToEnd, start, startListener } from './support/process.mjs';
import { eventually, test } from './support/test.mjs';

const NO_EXECVE = 'delete process.execve';
const DEMO = ['--demo', ...STATELESS, '--host', '127.0.0.1', '--port', '0'];
const pretend = (name, value) => `Object.defineProperty(process, '${name}', { value: '${value}' })`;

/** The argv of an installed launcher, in a Node that runs `prelude` first. */
function launcher(scope, prelude) {
  const directory = scope.temporaryDirectory();
  const name = `tidegate-linux-${process.arch}`;
  const optionalDependencies = { [name]: '*', 'tidegate-linux-arm': '*' };
  writeFileSync(join(directory, 'package.json'), JSON.stringify({ optionalDependencies }));
  copyFileSync(join(checkout, '.ci/npm/tidegate.mjs'), join(directory, 'tidegate.mjs'));
  mkdirSync(join(directory, 'node_modules', name), { recursive: true });
  symlinkSync(tidegate, join(directory, 'node_modules', name, 'tidegate'));
  return [process.execPath, '--import', `data:text/javascript,${prelude}`, join(directory, 'tidegate.mjs')];
}

test('the gateway takes the place of Node', async (scope) => {
  const { pid, log } = await startListener(scope, 'the launcher', [...launcher(scope, ''), ...DEMO, '--debuggable']);
  assert.equal(readlinkSync(`/proc/${pid}/exe`), realpathSync(tidegate));
  assert.doesNotMatch(log.text, /Experimental/);
});

for (const [way, prelude] of Object.entries({ 'with execve': '', 'without execve': NO_EXECVE })) {
  test(`stdin, stdout and exit codes pass, ${way}`, async (scope) => {
    const argv = launcher(scope, prelude);
    const input = '{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n';
    const listed = await runToEnd(scope, 'the demo', [...argv, '--demo', '--outputTransport', 'stdio'], { input });
    assert.equal(listed.status, 0);
    assert.equal(JSON.parse(listed.stdout).id, 1);

    const failing = [...argv, '--host', '127.0.0.1', '--port', '0', '--no-restart', '--', 'sh', '-c', 'exit 7'];
    assert.equal((await runToEnd(scope, 'a failing server', failing)).status, 7);
  });

  test(`Ctrl-C lets an open call finish, ${way}`, async (scope) => {
    const argv = ['setsid', ...launcher(scope, prelude), ...DEMO, '--drainTimeout', '30s'];
    const gateway = await startListener(scope, 'the launcher', argv);
    const before = descendants(gateway.pid).length;
    const reply = postToolCall(gateway.origin, 'count', { to: 5 });
    await eventually('the call has a child', () => descendants(gateway.pid).length > before);
    process.kill(-gateway.pid, 'SIGINT');
    assert.match(await (await reply).text(), /Counted to 5/);
    assert.equal(await gateway.exited, 0);
  });
}

test('a launcher that stays shows no token, and takes the gateway along when it is killed', async (scope) => {
  const argv = [...launcher(scope, NO_EXECVE), ...DEMO, '--authToken', 'a-token-to-hide'];
  const node = await startListener(scope, 'the launcher', argv);
  assert.doesNotMatch(readFileSync(`/proc/${node.pid}/cmdline`, 'utf8'), /a-token-to-hide/);
  const [gateway] = descendants(node.pid);
  assert(exists(gateway));
  await node.stop('SIGKILL');
  await eventually('the gateway has closed its output', () => node.child.stdout.readableEnded);
});

test('a launcher that stays dies of the signal that killed the gateway', async (scope) => {
  const node = await startListener(scope, 'the launcher', [...launcher(scope, NO_EXECVE), ...DEMO]);
  process.kill(descendants(node.pid)[0], 'SIGKILL');
  assert.equal(await node.exited, 'SIGKILL');
});

for (const [place, prelude, advice] of [
  ['macOS', pretend('platform', 'darwin'), /needs Linux.*container/],
  ['Windows', pretend('platform', 'win32'), /needs Linux.*WSL/],
  ['another processor', pretend('arch', 's390x'), /no binary for s390x.*cargo/],
  ['an install without the binary', pretend('arch', 'arm'), /tidegate-linux-arm is missing/],
]) {
  test(`one line says what to do on ${place}`, async (scope) => {
    const { child, exited, log } = start(scope, 'the launcher', launcher(scope, prelude));
    assert.equal(await exited, 1);
    await eventually('its output has ended', () => child.stderr.readableEnded);
    assert.match(log.text, /^tidegate: .*\n$/);
    assert.match(log.text, advice);
  });
}
