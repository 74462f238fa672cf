// An MCP server behind OAuth and TLS, whose provider approves every login at once.
//   node protected-server.mjs PORT CERTIFICATE KEY
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { text } from 'node:stream/consumers';

const [port, certificate, key] = process.argv.slice(2);
const origin = `https://127.0.0.1:${port}`;
const token = randomUUID();

function answer({ method, params }) {
  if (method === 'tools/call') return { result: { content: [{ type: 'text', text: params.arguments.message }] } };
  if (method !== 'initialize') return { error: { code: -32601, message: 'Method not found' } };
  const serverInfo = { name: 'protected', version: '1.0.0' };
  return { result: { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo } };
}

/** Each returns a status, a body and headers. */
const routes = {
  '/.well-known/oauth-protected-resource/mcp': () => [
    200,
    { resource: `${origin}/mcp`, authorization_servers: [origin] },
  ],
  '/.well-known/oauth-authorization-server': () => [
    200,
    {
      issuer: origin,
      authorization_endpoint: `${origin}/authorize`,
      token_endpoint: `${origin}/token`,
      registration_endpoint: `${origin}/register`,
      response_types_supported: ['code'],
      code_challenge_methods_supported: ['S256'],
    },
  ],
  '/register': ({ body }) => [201, { ...JSON.parse(body), client_id: randomUUID() }],
  '/authorize': ({ query }) => {
    const back = new URLSearchParams({ code: randomUUID(), state: query.get('state') });
    return [302, {}, { location: `${query.get('redirect_uri')}?${back}` }];
  },
  '/token': () => [200, { access_token: token, token_type: 'Bearer', expires_in: 3600, refresh_token: randomUUID() }],
  '/mcp': ({ method, headers, body }) => {
    if (headers.authorization !== `Bearer ${token}`) return [401, {}, { 'www-authenticate': 'Bearer' }];
    if (method !== 'POST') return [405];
    const message = JSON.parse(body);
    return 'id' in message ? [200, { jsonrpc: '2.0', id: message.id, ...answer(message) }] : [202];
  },
};

const options = { cert: readFileSync(certificate), key: readFileSync(key), keepAliveTimeout: 60_000 };
createServer(options, async (request, response) => {
  const { pathname, searchParams: query } = new URL(request.url, origin);
  const visit = { method: request.method, headers: request.headers, query, body: await text(request) };
  const [status, body, headers] = routes[pathname]?.(visit) ?? [404];
  response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body));
}).listen(port, '127.0.0.1');
