// Serves every name on ports 80 and 443 for as long as a command runs: mock-hosts.mjs CERTIFICATE KEY COMMAND...

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';

const [certificate, key, program, ...args] = process.argv.slice(2);

function greet(request, response) {
  console.error(`The mock was asked for ${request.headers.host}`);
  response.end(`Hello from ${request.headers.host}`);
}

const secrets = { cert: readFileSync(certificate), key: readFileSync(key) };
await once(http.createServer(greet).listen(80, '0.0.0.0'), 'listening');
await once(https.createServer(secrets, greet).listen(443, '0.0.0.0'), 'listening');
const [code] = await once(spawn(program, args, { stdio: 'inherit' }), 'exit');
process.exit(code);
