// A server on the 2.x SDK that speaks only 2026-07-28.

import { acceptedContent, inputRequired, McpServer } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';

const askName = inputRequired.elicit({
  message: 'What is your name?',
  requestedSchema: { type: 'object', properties: { name: { type: 'string' } }, required: ['name'] },
});

function createServer() {
  const server = new McpServer({ name: 'modern-server', version: '1.0.0' });
  server.registerTool('greet', { description: 'Asks for a name' }, ({ mcpReq }) => {
    const answer = acceptedContent(mcpReq.inputResponses, 'who');
    if (!answer) return inputRequired({ inputRequests: { who: askName } });
    return { content: [{ type: 'text', text: `Hello, ${answer.name}` }] };
  });
  return server;
}

serveStdio(createServer, { legacy: 'reject' });
