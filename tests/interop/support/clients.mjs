// The official TypeScript clients. Each answers a server's questions with its own name, so that a test can tell
// whose answer arrived.

import assert from 'node:assert/strict';
import * as sdk2 from '@modelcontextprotocol/client';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { WebSocketClientTransport } from '@modelcontextprotocol/sdk/client/websocket.js';
import {
  CreateMessageRequestSchema,
  ElicitRequestSchema,
  ListRootsRequestSchema,
} from '@modelcontextprotocol/sdk/types.js';
import { tidegate } from './paths.mjs';
import { environment } from './process.mjs';

export const MODERN = '2026-07-28';

/** The default URL of each transport, by its --outputTransport name. */
export const urlOf = {
  streamableHttp: (origin) => `${origin}/mcp`,
  sse: (origin) => `${origin}/sse`,
  ws: (origin) => `${origin.replace('http', 'ws')}/message`,
};

export const over = {
  streamableHttp: (origin, options) =>
    new StreamableHTTPClientTransport(new URL(urlOf.streamableHttp(origin)), options),
  sse: (origin, options) => new SSEClientTransport(new URL(urlOf.sse(origin)), options),
  ws: (origin) => new WebSocketClientTransport(new URL(urlOf.ws(origin))),
};

/** Starts tidegate as a desktop client does. */
export function overBridge(scope, args, { env, Transport = StdioClientTransport } = {}) {
  const transport = new Transport({ command: tidegate, args, env: { ...environment, ...env }, stderr: 'pipe' });
  scope.record('the bridge', transport.stderr);
  return transport;
}

const answersOf = (name) => ({
  elicitation: { action: 'accept', content: { name } },
  sampling: { role: 'assistant', model: 'none', content: { type: 'text', text: `sampled by ${name}` } },
  roots: { roots: [{ uri: `file:///home/${name}` }] },
});

async function open(
  scope,
  transport,
  { create, methods },
  { name = 'Ada', can = ['elicitation', 'sampling'], onQuestion },
) {
  const client = create({ name, version: '1.0.0' }, Object.fromEntries(can.map((capability) => [capability, {}])));
  for (const capability of can) {
    client.setRequestHandler(methods[capability], async ({ params }) => {
      const reaction = await onQuestion?.(params);
      return reaction?.action ? reaction : answersOf(name)[capability];
    });
  }
  scope.defer(() => client.close());
  await client.connect(transport);
  return client;
}

/** A 1.x client, which speaks revisions up to 2025-11-25. */
export function connect(scope, transport, options = {}) {
  const create = (info, capabilities) => new Client(info, { capabilities });
  const methods = {
    elicitation: ElicitRequestSchema,
    sampling: CreateMessageRequestSchema,
    roots: ListRootsRequestSchema,
  };
  return open(scope, transport, { create, methods }, options);
}

/** A 2.x client, pinned to 2026-07-28 unless `mode` says otherwise. */
export function connectModern(scope, transport, { mode = { pin: MODERN }, ...options } = {}) {
  const create = (info, capabilities) => new sdk2.Client(info, { capabilities, versionNegotiation: { mode } });
  const methods = { elicitation: 'elicitation/create', sampling: 'sampling/createMessage', roots: 'roots/list' };
  return open(scope, transport, { create, methods }, options);
}

export const overModernHttp = (origin) => new sdk2.StreamableHTTPClientTransport(new URL(urlOf.streamableHttp(origin)));

/** The text of a call that must succeed. */
export async function callText(client, name, args = {}, options = {}) {
  const params = { name, arguments: args };
  const result = await (client instanceof Client
    ? client.callTool(params, undefined, options)
    : client.callTool(params, options));
  const text = result.content.map((block) => block.text).join('\n');
  assert(!result.isError, `${name} failed: ${text}`);
  return text;
}

/** What an application gives either TypeScript SDK for its login. */
export function createAuthProvider(redirectUrl, metadata) {
  const saved = {};
  return {
    saved,
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], ...metadata },
    clientInformation: () => saved.client,
    saveClientInformation: (client) => (saved.client = client),
    tokens: () => saved.tokens,
    saveTokens: (tokens) => (saved.tokens = tokens),
    codeVerifier: () => saved.verifier,
    saveCodeVerifier: (verifier) => (saved.verifier = verifier),
    discoveryState: () => saved.discovery,
    saveDiscoveryState: (discovery) => (saved.discovery = discovery),
    redirectToAuthorization: (url) => (saved.url = url.href),
  };
}
