// oidc-provider, and a server on the official SDK that takes its tokens. Both run in the test's own process.

import { once } from 'node:events';
import { createServer } from 'node:http';
import { InvalidTokenError } from '@modelcontextprotocol/sdk/server/auth/errors.js';
import { requireBearerAuth } from '@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js';
import { mcpAuthMetadataRouter } from '@modelcontextprotocol/sdk/server/auth/router.js';
import { createMcpExpressApp } from '@modelcontextprotocol/sdk/server/express.js';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import Provider from 'oidc-provider';
import { urlOf } from './clients.mjs';

export async function listen(scope) {
  const server = createServer();
  const up = (port) => once(server.listen(port, '127.0.0.1'), 'listening');
  const down = () => server.close().closeAllConnections();
  await up(0);
  scope.defer(down);
  const { port } = server.address();
  return { server, origin: `http://127.0.0.1:${port}`, down, up: () => up(port) };
}

/** Its tool `whoami` names the account that logged in. */
function createMcpServer() {
  const server = new McpServer({ name: 'protected', version: '1.0.0' });
  server.registerTool('whoami', {}, ({ authInfo }) => ({
    content: [{ type: 'text', text: authInfo.extra.accountId }],
  }));
  return server;
}

function serveResource(url, provider, oauthMetadata) {
  async function verifyAccessToken(token) {
    const found = await provider.AccessToken.find(token);
    if (!found || found.isExpired || found.aud !== url) throw new InvalidTokenError('unknown or expired');
    const { clientId, scope, exp, accountId } = found;
    return { token, clientId, scopes: scope.split(' '), expiresAt: exp, extra: { accountId } };
  }
  const app = createMcpExpressApp();
  app.use(mcpAuthMetadataRouter({ oauthMetadata, resourceServerUrl: new URL(url), scopesSupported: ['tools'] }));
  app.use(requireBearerAuth({ verifier: { verifyAccessToken }, requiredScopes: ['tools'] }));
  app.post('/mcp', async (request, response) => {
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await createMcpServer().connect(transport);
    await transport.handleRequest(request, response, request.body);
  });
  app.all('/mcp', (_, response) => response.status(405).end());
  let stream;
  app.get('/sse', (_, response) => createMcpServer().connect((stream = new SSEServerTransport('/message', response))));
  app.post('/message', (request, response) => stream.handlePostMessage(request, response, request.body));
  return app;
}

/** Its access tokens are JWTs, for whichever resource a client names. */
export async function startJwtProvider(scope) {
  const { server, origin } = await listen(scope);
  const provider = new Provider(origin, {
    scopes: ['openid', 'offline_access', 'tools'],
    features: {
      registration: { enabled: true },
      resourceIndicators: { getResourceServerInfo: () => ({ scope: 'tools', accessTokenFormat: 'jwt' }) },
    },
  });
  server.on('request', provider.callback());
  return origin;
}

/** Fills in oidc-provider's pages. */
export async function signIn(page, name) {
  await page.fill('[name=login]', name);
  await page.fill('[name=password]', 'any');
  await page.getByRole('button', { name: 'Sign-in' }).click();
  await page.getByRole('button', { name: 'Continue' }).click();
}

/** The provider rotates refresh tokens, and revokes the grant if one is used twice. */
export async function startProtectedServer(
  scope,
  { transport = 'streamableHttp', tokenSeconds = 3600, hasDeviceGrant = false } = {},
) {
  const [issuer, resource] = [await listen(scope), await listen(scope)];
  const url = urlOf[transport](resource.origin);
  const provider = new Provider(issuer.origin, {
    scopes: ['openid', 'offline_access', 'tools'],
    clockTolerance: 0,
    rotateRefreshToken: true,
    ttl: { AccessToken: tokenSeconds },
    features: {
      registration: { enabled: true },
      revocation: { enabled: true },
      deviceFlow: { enabled: hasDeviceGrant },
      resourceIndicators: { getResourceServerInfo: () => ({ scope: 'tools', accessTokenFormat: 'opaque' }) },
    },
  });
  const grants = [];
  const issued = { access: [], refresh: [] };
  provider.on('grant.success', ({ oidc }) => grants.push(oidc.params.grant_type));
  provider.on('access_token.saved', (token) => issued.access.push(token));
  provider.on('refresh_token.saved', (token) => issued.refresh.push(token));
  issuer.server.on('request', provider.callback());
  const metadata = await (await fetch(`${issuer.origin}/.well-known/openid-configuration`)).json();
  resource.server.on('request', serveResource(url, provider, metadata));

  return {
    flags: [`--${transport}`, url],
    issuer,
    /** The type of each grant that has succeeded. */
    grants,
    /** `kind` is "access" or "refresh". */
    revoke: (kind) => Promise.all(issued[kind].map((token) => token.destroy())),
    isLastRefreshTokenGood: async () => Boolean(await provider.RefreshToken.find(issued.refresh.at(-1).jti)),
  };
}
