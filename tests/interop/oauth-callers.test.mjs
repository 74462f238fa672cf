// Real clients log in to the gateway, on its own page and through oidc-provider, with Chromium as the browser.

import assert from 'node:assert/strict';
import { constants, createHmac, generateKeyPairSync, sign } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import * as sdk2 from '@modelcontextprotocol/client';
import { UnauthorizedError } from '@modelcontextprotocol/sdk/client/auth.js';
import { createAuthority } from './support/certificates.mjs';
import { launchChromium } from './support/chromium.mjs';
import { callText, connect, connectModern, createAuthProvider, over, overBridge } from './support/clients.mjs';
import { postToolCall, startGateway, STATELESS } from './support/gateway.mjs';
import { python } from './support/paths.mjs';
import { freePort, shellCommand, start } from './support/process.mjs';
import { listen, signIn, startJwtProvider } from './support/provider.mjs';
import { eventually, test } from './support/test.mjs';

const TOKEN = 'the-token-of-ada';

/** A gateway, and a person who does `approve` on each login page. */
async function createSite(scope, flags, approve) {
  const [port, browser, callback] = await Promise.all([freePort(), launchChromium(scope), listen(scope)]);
  const origin = `http://127.0.0.1:${port}`;
  const served = ['--demo', '--outputTransport', 'all', '--port', `${port}`, '--baseUrl', origin];
  const gateway = await startGateway(scope, [...served, ...flags]);
  callback.server.on('request', (_, response) => response.end('Done'));

  /** Returns the URL that the browser is sent back to. */
  async function visit(url, act = approve) {
    const page = await browser.newPage();
    await page.goto(url);
    const isRedirect = (response) => /[?&](code|error)=/.test(response.url());
    const [response] = await Promise.all([page.waitForResponse(isRedirect), act(page)]);
    await page.close();
    return new URL(response.url());
  }

  return { origin, gateway, visit, redirect: `${callback.origin}/callback` };
}

function createBuiltInSite(scope, ...more) {
  const folder = scope.temporaryDirectory();
  writeFileSync(join(folder, 'callers.json'), JSON.stringify({ callers: { ada: { token: TOKEN } } }));
  const flags = ['--authKeyFile', join(folder, 'key'), '--callers', join(folder, 'callers.json'), ...more];
  return createSite(scope, flags, async (page) => {
    await page.getByLabel('Your token').fill(TOKEN);
    await page.keyboard.press('Enter');
  });
}

async function createProviderSite(scope) {
  const flags = ['--oauthIssuer', await startJwtProvider(scope), '--oauthRequiredScope', 'tools'];
  return createSite(scope, flags, (page) => signIn(page, 'ada'));
}

const authProviderFor = ({ redirect }, name = 'TypeScript') =>
  createAuthProvider(redirect, {
    client_name: name,
    grant_types: ['authorization_code', 'refresh_token'],
    token_endpoint_auth_method: 'client_secret_post',
  });

async function logInWithSdk1(scope, site, transport, authProvider = authProviderFor(site)) {
  const first = over[transport](site.origin, { authProvider });
  await assert.rejects(connect(scope, first), UnauthorizedError);
  await first.finishAuth((await site.visit(authProvider.saved.url)).searchParams.get('code'));
  return connect(scope, over[transport](site.origin, { authProvider }));
}

async function logInWithSdk2(scope, site) {
  const authProvider = authProviderFor(site);
  const create = () => new sdk2.StreamableHTTPClientTransport(new URL(`${site.origin}/mcp`), { authProvider });
  const first = create();
  await assert.rejects(connectModern(scope, first));
  await first.finishAuth((await site.visit(authProvider.saved.url)).searchParams);
  return connectModern(scope, create());
}

async function logInWithBridge(scope, site) {
  const home = scope.temporaryDirectory();
  const tab = join(home, 'tab');
  writeFileSync(tab, '');
  const env = { XDG_STATE_HOME: home, BROWSER: shellCommand(['sh', '-c', 'echo "$1" > "$0"', tab]) };
  const [client] = await Promise.all([
    connect(scope, overBridge(scope, ['--streamableHttp', `${site.origin}/mcp`], { env })),
    eventually('a tab opens', () => readFileSync(tab, 'utf8')).then(site.visit),
  ]);
  return client;
}

async function echoWithPython(scope, site, version) {
  const argv = [...python(`python-sdk${version}`, `login_sdk${version}.py`), `${site.origin}/mcp`];
  const client = start(scope, `Python ${version}`, version === 1 ? [...argv, site.redirect] : argv, { stdin: 'pipe' });
  const closed = once(client.child, 'close');
  const [, url] = await client.until('prints a URL', () => /^open (\S+)\n/m.exec(client.log.text));
  const redirect = await site.visit(url);
  if (version === 1) client.child.stdin.end(`${redirect}\n`);
  assert.deepEqual(await closed, [0, null]);
  return /^echoed (.*)/m.exec(client.log.text)[1];
}

const echo = (client) => callText(client, 'echo', { text: 'tide' });
const CLIENTS = {
  'TypeScript 1': (scope, site) => logInWithSdk1(scope, site, 'streamableHttp').then(echo),
  'TypeScript 1 over SSE': (scope, site) => logInWithSdk1(scope, site, 'sse').then(echo),
  'TypeScript 2': (scope, site) => logInWithSdk2(scope, site).then(echo),
  'Python 1': (scope, site) => echoWithPython(scope, site, 1),
  'Python 2': (scope, site) => echoWithPython(scope, site, 2),
  'the bridge': (scope, site) => logInWithBridge(scope, site).then(echo),
};

for (const [way, create] of Object.entries({
  'the built-in login': createBuiltInSite,
  'oidc-provider': createProviderSite,
})) {
  test(`every client logs in through ${way} and calls a tool`, async (scope) => {
    const site = await create(scope);
    for (const [name, call] of Object.entries(CLIENTS)) {
      assert.equal(await call(scope, site), 'tide', name);
    }
    const named = () => site.gateway.log.text.match(/tools\/call.*outcome=ok caller=ada/g) ?? [];
    await eventually('each call is logged with its caller', () => named().length === Object.keys(CLIENTS).length);
  });
}

test('the consent page shows a name as text, survives a wrong token, and can be denied', async (scope) => {
  const site = await createBuiltInSite(scope, '--stateful');
  const name = '<img src=x onerror=alert(1)> Notes';
  const authProvider = authProviderFor(site, name);
  const client = await logInWithSdk1(scope, site, 'streamableHttp', authProvider);
  const { sessionId } = client.transport;
  assert(sessionId);
  authProvider.saved.tokens.access_token = 'spent';
  assert.equal(await echo(client), 'tide');
  assert.deepEqual(
    [client.transport.sessionId, authProvider.saved.tokens.access_token === 'spent'],
    [sessionId, false],
  );

  const redirect = await site.visit(authProvider.saved.url, async (page) => {
    await page.getByLabel('Your token').fill('wrong');
    await page.getByRole('button', { name: 'Allow' }).click();
    assert.match(await page.getByRole('alert').innerText(), /not a token/);
    assert.equal(await page.locator('bdi').innerText(), name);
    await page.getByRole('button', { name: 'Deny' }).click();
  });
  assert.equal(redirect.searchParams.get('error'), 'access_denied');
});

test("keys come over TLS, and each verifies its own algorithm of Node's and no other", async (scope) => {
  const rsa = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const raw = { dsaEncoding: 'ieee-p1363' };
  const signers = {
    RS256: [rsa, 'sha256'],
    PS256: [rsa, 'sha256', { padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: 32 }],
    ES256: [generateKeyPairSync('ec', { namedCurve: 'P-256' }), 'sha256', raw],
    ES384: [generateKeyPairSync('ec', { namedCurve: 'P-384' }), 'sha384', raw],
    EdDSA: [generateKeyPairSync('ed25519'), null],
  };
  const keys = Object.entries(signers).map(([alg, [pair]]) => ({
    ...pair.publicKey.export({ format: 'jwk' }),
    alg,
    kid: alg,
  }));
  const { caFile, issue } = createAuthority(scope);
  const { certificate, key } = issue();
  const server = createServer({ cert: readFileSync(certificate), key: readFileSync(key) }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  scope.defer(() => server.close().closeAllConnections());
  const iss = `https://127.0.0.1:${server.address().port}`;
  server.on('request', (_, response) => response.end(JSON.stringify({ issuer: iss, jwks_uri: `${iss}/keys`, keys })));
  const aud = 'https://gateway.test';
  const flags = ['--demo', ...STATELESS, '--oauthIssuer', iss, '--baseUrl', aud];
  const [gateway, distrusting] = [
    await startGateway(scope, [...flags, '--caFile', caFile]),
    await startGateway(scope, flags),
  ];

  async function status(alg, kid, { origin } = gateway) {
    const parts = [
      { alg, kid },
      { iss, aud, sub: 'ada', exp: Date.now() / 1000 + 60 },
    ];
    const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
    const [pair, hash, options] = signers[alg] ?? [];
    const proof = pair
      ? sign(hash, Buffer.from(signed), { key: pair.privateKey, ...options })
      : createHmac('sha256', rsa.publicKey.export({ type: 'spki', format: 'pem' }))
          .update(signed)
          .digest();
    const headers = { Authorization: `Bearer ${signed}.${proof.toString('base64url')}` };
    return (await postToolCall(origin, 'echo', { text: 'tide' }, headers)).status;
  }
  for (const alg of [...Object.keys(signers), 'HS256']) {
    for (const kid of Object.keys(signers))
      assert.equal(await status(alg, kid), alg === kid ? 200 : 401, `${alg}, ${kid}`);
  }
  assert.equal(await status('RS256', 'RS256', distrusting), 503);
});
