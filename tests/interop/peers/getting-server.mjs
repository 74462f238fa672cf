// A stdio server that gets a URL with either of Node's own clients, and knows nothing of proxies.

import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { z } from 'zod';

const clients = {
  fetch: async (url) => (await fetch(url)).text(),
  async http(url) {
    const [response] = await once((url.startsWith('https') ? https : http).get(url), 'response');
    return text(response);
  },
};

const server = new McpServer({ name: 'getting', version: '1.0.0' });
server.registerTool('get', { inputSchema: { client: z.string(), url: z.string() } }, async ({ client, url }) => ({
  content: [{ type: 'text', text: await clients[client](url) }],
}));
await server.connect(new StdioServerTransport());
