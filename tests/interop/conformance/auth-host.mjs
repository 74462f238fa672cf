// Turns an auth scenario's context into tidegate's flags, and then plays the host as bridge-host.mjs does.
//   node auth-host.mjs TIDEGATE URL
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const [program, url] = process.argv.slice(2);
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}');
const home = mkdtempSync(join(tmpdir(), 'auth-host-'));
process.on('exit', () => rmSync(home, { recursive: true, force: true }));

// The suite's provider approves at once, so following its redirects is all that a browser would do.
process.env.BROWSER = 'curl -sL';
process.env.XDG_STATE_HOME = home;

// The suite compares this id with its own constant, and nobody fetches it.
const flags = ['--oauthClientMetadataUrl', 'https://conformance-test.local/client-metadata.json'];
if (context.client_id) flags.push('--oauthClientId', context.client_id);
if (context.client_secret) flags.push('--oauthClientSecret', context.client_secret);
if (context.private_key_pem) {
  writeFileSync(join(home, 'key.pem'), context.private_key_pem);
  flags.push('--oauthKeyFile', join(home, 'key.pem'));
}
if (process.env.MCP_CONFORMANCE_SCENARIO.includes('client-credentials')) {
  flags.push('--oauthGrant', 'client_credentials');
}

process.argv.splice(2, 2, program, ...flags, '--streamableHttp', url);
await import('./bridge-host.mjs');
