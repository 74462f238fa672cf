import { tidegate } from './paths.mjs';
import { descendants, shellCommand, startListener } from './process.mjs';
import { eventually } from './test.mjs';

export const STATELESS = ['--outputTransport', 'streamableHttp'];
export const STATEFUL = [...STATELESS, '--stateful'];

export const stdio = (argv) => ['--stdio', shellCommand(argv)];

export const startGateway = (scope, flags, name = 'the gateway') =>
  startListener(scope, name, [tidegate, '--host', '127.0.0.1', '--port', '0', ...flags]);

export const untilChildless = (gateway) =>
  eventually('the gateway has no child', () => descendants(gateway.pid).length === 0);

/** A call as curl would make it, with no handshake. */
export const postToolCall = (origin, name, args, headers) =>
  fetch(`${origin}/mcp`, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json', Accept: 'application/json', ...headers },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, arguments: args } }),
  });
