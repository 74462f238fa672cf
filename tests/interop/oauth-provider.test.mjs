// The bridge logs in to an SDK server through oidc-provider, with Chromium as the user's browser.

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { launchChromium } from './support/chromium.mjs';
import { callText, connect, overBridge } from './support/clients.mjs';
import { tidegate } from './support/paths.mjs';
import { runToEnd, shellCommand, start } from './support/process.mjs';
import { signIn, startProtectedServer } from './support/provider.mjs';
import { eventually, test, times } from './support/test.mjs';

const CALLBACK = /^http:\/\/127\.0\.0\.1:\d+\/callback\?/;

async function createUser(scope, options) {
  const [server, browser] = await Promise.all([startProtectedServer(scope, options), launchChromium(scope)]);
  const home = scope.temporaryDirectory();
  const tabFile = join(home, 'tabs');
  writeFileSync(tabFile, '');
  const tabs = () => readFileSync(tabFile, 'utf8').split('\n').slice(0, -1);
  const env = { XDG_STATE_HOME: home, BROWSER: shellCommand(['sh', '-c', 'echo "$1" >> "$0"', tabFile]) };
  const { flags } = server;

  async function open(url) {
    const page = await browser.newPage();
    await page.goto(url);
    return page;
  }

  return {
    server,
    tabs,
    open,
    startBridge: () => connect(scope, overBridge(scope, flags, { env })),
    logOut: () => runToEnd(scope, '--logout', [tidegate, '--logout', ...flags], { env }),
    startHeadlessLogin: () =>
      start(scope, '--login', [tidegate, '--login', ...flags], {
        env: { ...env, BROWSER: '', DISPLAY: '', WAYLAND_DISPLAY: '' },
        stdin: 'pipe',
      }),
    async logIn(tab, name) {
      const page = await open(await eventually('a tab opens', () => tabs()[tab]));
      await signIn(page, name);
      await page.getByText('You can close this tab').waitFor();
    },
  };
}

const whoami = (client) => callText(client, 'whoami');

test('first login, silent restart, provider down, revoked refresh token, logout', async (scope) => {
  const user = await createUser(scope);
  const { server } = user;
  const [first] = await Promise.all([user.startBridge(), user.logIn(0, 'ada')]);
  assert.equal(await whoami(first), 'ada');
  await first.close();

  const client = await user.startBridge();
  assert.equal(await whoami(client), 'ada');
  assert.deepEqual(server.grants, ['authorization_code']);

  server.issuer.down();
  assert.equal(await whoami(client), 'ada');
  await server.revoke('access');
  await assert.rejects(whoami(client), /refused/);
  await server.issuer.up();
  assert.equal(await eventually('the bridge recovers', () => whoami(client).catch(() => false)), 'ada');
  assert.deepEqual([server.grants.slice(1), user.tabs().length], [['refresh_token'], 1]);

  await Promise.all([server.revoke('access'), server.revoke('refresh')]);
  const [names] = await Promise.all([times(50, () => whoami(client)), user.logIn(1, 'grace')]);
  assert.deepEqual([new Set(names), user.tabs().length], [new Set(['grace']), 2]);

  assert(await server.isLastRefreshTokenGood());
  assert.equal((await user.logOut()).status, 0);
  assert(!(await server.isLastRefreshTokenGood()));
});

test('tokens expire during the sessions of five bridges, and no call notices', async (scope) => {
  const user = await createUser(scope, { tokenSeconds: 3 });
  const [clients] = await Promise.all([times(5, user.startBridge), user.logIn(0, 'ada')]);
  for (let round = 0; round < 2; round++) {
    const before = user.server.grants.length;
    await sleep(3100);
    assert.deepEqual(await Promise.all(clients.map(whoami)), Array(5).fill('ada'));
    assert(user.server.grants.length > before);
  }
  assert.equal(user.tabs().length, 1);
});

test('a legacy SSE server gets a login, and a new token in the same session', async (scope) => {
  const user = await createUser(scope, { transport: 'sse' });
  const [client] = await Promise.all([user.startBridge(), user.logIn(0, 'ada')]);
  await user.server.revoke('access');
  assert.equal(await whoami(client), 'ada');
  assert.deepEqual(user.server.grants, ['authorization_code', 'refresh_token']);
});

test('a headless login takes the pasted redirect', async (scope) => {
  const user = await createUser(scope);
  const login = user.startHeadlessLogin();
  const [, url] = await login.until('prints a URL', () => /open (http\S+)\n/.exec(login.log.text));
  const page = await user.open(url);
  // This browser is on another machine, where nothing listens on that port.
  const session = await page.context().newCDPSession(page);
  await session.send('Fetch.enable', { patterns: [{ urlPattern: 'http://127.0.0.1:*/callback\\?*' }] });
  session.on('Fetch.requestPaused', ({ requestId }) =>
    session.send('Fetch.failRequest', { requestId, errorReason: 'ConnectionRefused' }),
  );
  const [failed] = await Promise.all([
    page.waitForEvent('requestfailed', (request) => CALLBACK.test(request.url())),
    signIn(page, 'ada'),
  ]);
  assert.deepEqual(user.server.grants, []);
  login.child.stdin.write(`${failed.url()}\n`);
  assert.equal(await login.exited, 0);
  assert.equal(await whoami(await user.startBridge()), 'ada');
});

test('a headless login uses the device grant where the provider has one', async (scope) => {
  const user = await createUser(scope, { hasDeviceGrant: true });
  const login = user.startHeadlessLogin();
  const [, url, code] = await login.until('prints a code', () => /open (http\S+)\n.* is (\S+)\n/.exec(login.log.text));
  const page = await user.open(url);
  await page.getByText(code).waitFor();
  await page.getByRole('button', { name: 'Continue' }).click();
  await signIn(page, 'ada');
  assert.equal(await login.exited, 0);
  const client = await user.startBridge();
  await user.server.revoke('access');
  assert.equal(await whoami(client), 'ada');
  assert.deepEqual(user.server.grants, ['urn:ietf:params:oauth:grant-type:device_code', 'refresh_token']);
});
