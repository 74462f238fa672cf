import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { postToolCall, STATELESS } from '../interop/support/gateway.mjs';
import { checkout } from '../interop/support/paths.mjs';
import { outputOf, startListener } from '../interop/support/process.mjs';

export const version = /^version = "(.*)"/m.exec(readFileSync(join(checkout, 'Cargo.toml'), 'utf8'))[1];
export const dist = (name = '') => join(checkout, 'target/dist', name);

export const LOOPBACK = ['--host', '127.0.0.1', '--port', '0'];

/** How ELF headers name the processors, by npm's name for each. */
export const MACHINES = { x64: 62, arm64: 183, arm: 40 };
export const machineOf = (binary) => readFileSync(binary).readUInt16LE(18);

export const inDirectory = (directory, argv) => ['env', '--chdir', directory, ...argv];

/** Runs a tool with the caller's whole environment, which may say how to reach a registry. */
export const run = (scope, ...argv) => outputOf(scope, argv.join(' '), argv, { env: process.env });

export const startDemo = (scope, argv, options) =>
  startListener(scope, 'the gateway', [...argv, '--demo', ...STATELESS, ...LOOPBACK], options);

export async function checkEcho(origin) {
  const reply = await (await postToolCall(origin, 'echo', { text: 'installed' })).json();
  assert.equal(reply.result?.content[0].text, 'installed', JSON.stringify(reply));
}

export async function checkDemo(scope, argv, options) {
  const gateway = await startDemo(scope, argv, options);
  await checkEcho(gateway.origin);
  assert.equal(await gateway.stop(), 0);
}
