// A page in Chromium completes a session from an origin that --cors allows, and gets nowhere from another.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { launchChromium } from './support/chromium.mjs';
import { urlOf } from './support/clients.mjs';
import { startGateway, untilChildless } from './support/gateway.mjs';
import { descendants } from './support/process.mjs';
import { test } from './support/test.mjs';

const INITIALIZE = {
  jsonrpc: '2.0',
  id: 1,
  method: 'initialize',
  params: { protocolVersion: '2025-11-25', capabilities: {}, clientInfo: { name: 'page', version: '1.0.0' } },
};

async function serveBlankPage(scope) {
  const server = createServer((_, response) => response.setHeader('Content-Type', 'text/html').end('<!doctype html>'));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  scope.defer(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

async function openPage(scope, origin) {
  const browser = await launchChromium(scope);
  const page = await browser.newPage();
  await page.goto(origin);
  return page;
}

const startAllowing = (scope, origin) =>
  startGateway(scope, ['--demo', '--outputTransport', 'all', '--stateful', '--cors', origin]);

// The next three functions run in the page.

async function completeSession({ url, initialize }) {
  const headers = { 'Content-Type': 'application/json', Accept: 'application/json, text/event-stream' };
  const post = (message) =>
    fetch(url, { method: 'POST', headers, body: JSON.stringify({ jsonrpc: '2.0', ...message }) });

  const handshake = await post(initialize);
  await handshake.text();
  headers['Mcp-Session-Id'] = handshake.headers.get('Mcp-Session-Id');
  headers['MCP-Protocol-Version'] = initialize.params.protocolVersion;
  const initialized = await post({ method: 'notifications/initialized' });
  const call = await post({
    id: 2,
    method: 'tools/call',
    params: { name: 'echo', arguments: { text: 'from a page' } },
  });
  const reply = await call.text();
  const deletion = await fetch(url, { method: 'DELETE', headers });
  const late = await post({ id: 3, method: 'ping' });
  return { reply, statuses: [handshake, initialized, call, deletion, late].map(({ status }) => status) };
}

function handshakeOverWebSocket({ url, initialize }) {
  const socket = new WebSocket(url, 'mcp');
  return new Promise((resolve) => {
    socket.onopen = () => socket.send(JSON.stringify(initialize));
    socket.onmessage = ({ data }) => resolve(data);
    socket.onerror = () => resolve('refused');
  }).finally(() => socket.close());
}

function readSseEndpoint(url) {
  const source = new globalThis.EventSource(url);
  return new Promise((resolve) => {
    source.addEventListener('endpoint', ({ data }) => resolve(data));
    source.onerror = () => resolve('refused');
  }).finally(() => source.close());
}

const request = (gateway, transport) => ({ url: urlOf[transport](gateway.origin), initialize: INITIALIZE });

test('a page on the allowed origin completes a session', async (scope) => {
  const origin = await serveBlankPage(scope);
  const gateway = await startAllowing(scope, origin);
  const page = await openPage(scope, origin);

  const { reply, statuses } = await page.evaluate(completeSession, request(gateway, 'streamableHttp'));
  assert.deepEqual(statuses, [200, 202, 200, 200, 404]);
  assert.match(reply, /"result".*from a page/);
  assert.match(await page.evaluate(handshakeOverWebSocket, request(gateway, 'ws')), /"serverInfo"/);
  assert.match(await page.evaluate(readSseEndpoint, urlOf.sse(gateway.origin)), /^\/message\?sessionId=/);
  await untilChildless(gateway);
});

test('a page on another origin is refused', async (scope) => {
  const gateway = await startAllowing(scope, await serveBlankPage(scope));
  const page = await openPage(scope, await serveBlankPage(scope));

  await assert.rejects(page.evaluate(completeSession, request(gateway, 'streamableHttp')), /Failed to fetch/);
  assert.equal(await page.evaluate(handshakeOverWebSocket, request(gateway, 'ws')), 'refused');
  assert.equal(await page.evaluate(readSseEndpoint, urlOf.sse(gateway.origin)), 'refused');

  // The browser sends this one without a preflight, so only the gateway can stop it.
  const postBlindly = ({ url, initialize }) =>
    fetch(url, { method: 'POST', mode: 'no-cors', body: JSON.stringify(initialize) }).catch(() => {});
  const [response] = await Promise.all([
    page.waitForResponse(urlOf.streamableHttp(gateway.origin)),
    page.evaluate(postBlindly, request(gateway, 'streamableHttp')),
  ]);
  assert.equal(response.status(), 403);
  assert.deepEqual(descendants(gateway.pid), []);
});
