// Registries on loopback for the real npx and uv, with servers that say how they were started.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { postToolCall } from './gateway.mjs';
import { tidegate } from './paths.mjs';
import { outputOf, startListener } from './process.mjs';
import { launcherEnvironment } from './real-servers.mjs';

/** Both servers answer any call with how they were started. */
export const nodeServer = (version) => `#!/usr/bin/env node
const self = { version: '${version}', argv: process.argv.slice(2), cwd: process.cwd(), env: process.env, parent: process.ppid };
self.isInstalled = require('fs').existsSync(__dirname + '/installed');
require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: 'a', version: '1' } },
    'tools/list': { tools: [{ name: 'self', inputSchema: { type: 'object' } }] },
    'tools/call': { content: [{ type: 'text', text: JSON.stringify(self) }] },
  }[method];
  const error = result ? undefined : { code: -32601, message: 'unknown' };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, result, error }));
});`;
export const PYTHON_SERVER = `import json, os, sys
me = {"argv": sys.argv[1:], "cwd": os.getcwd(), "prefix": sys.prefix, "env": dict(os.environ), "parent": os.getppid()}
me["compiled"] = json.__spec__.cached
def can_write(folder):
    try:
        open(folder + "/planted", "w").close()
    except OSError:
        return False
    return True
for line in sys.stdin:
    message = json.loads(line)
    folders = message.get("params", {}).get("arguments", {}).get("write")
    if folders:
        me["wrote"] = [can_write(folder) for folder in folders]
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(me)}]},
    }.get(message["method"])
    outcome = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}), flush=True)
`;

export function write(folder, files) {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text, { mode: 0o755 });
  }
  return folder;
}

/** Its `trouble` may be set to 'refuses', 'hangs', 'resets' or 'dawdles'. */
async function listen(scope, answer) {
  const state = { requests: 0, trouble: undefined };
  const http = createServer((request, response) => {
    state.requests += 1;
    if (state.trouble === 'refuses') response.writeHead(403).end();
    else if (state.trouble === 'resets') request.socket.destroy();
    else if (state.trouble === 'dawdles' && request.url.endsWith('.tgz')) setTimeout(answer, 3500, request, response);
    else if (state.trouble !== 'hangs') answer(request, response);
  });
  await once(http.listen(0, '127.0.0.1'), 'listening');
  scope.defer(() => http.close().closeAllConnections());
  return Object.assign(state, { origin: `http://127.0.0.1:${http.address().port}`, cache: scope.temporaryDirectory() });
}

/** It has one package, `tide`. */
export async function npmRegistry(scope) {
  const state = await listen(scope, (request, response) => {
    if (request.url.endsWith('.tgz')) return response.end(state.archive);
    const { version } = state.manifest;
    const versions = { [version]: { ...state.manifest, dist: { tarball: `${state.origin}/tide-${version}.tgz` } } };
    response.setHeader('Content-Type', 'application/json');
    response.end(JSON.stringify({ name: 'tide', 'dist-tags': { latest: version }, versions }));
  });
  // The first installation that has $HELD makes that file, and stays halfway.
  const postinstall = '[ -z "$HELD" ] || [ -e "$HELD" ] || { touch "$HELD"; sleep 30; }; touch installed';
  state.publish = (version, server = nodeServer(version)) => {
    state.manifest = { name: 'tide', version, bin: { tide: 'server.js' }, scripts: { postinstall } };
    const files = { 'package/package.json': JSON.stringify(state.manifest), 'package/server.js': server };
    state.archive = execFileSync('tar', ['-czC', write(scope.temporaryDirectory(), files), 'package']);
  };
  state.publish('1.0.0');
  const env = { npm_config_registry: state.origin, npm_config_cache: state.cache, npm_config_audit: 'false' };
  state.entry = { command: 'npx', args: ['-y', 'tide@latest'], env: { ...env, npm_config_update_notifier: 'false' } };
  return state;
}

/** The same for uv. */
export async function pythonRegistry(scope) {
  const wheels = new Map();
  const state = await listen(scope, (request, response) => {
    if (wheels.has(request.url)) return response.end(wheels.get(request.url));
    const links = [...wheels.keys()].map((path) => `<a href="${path}">${path.slice(1)}</a>`);
    response.setHeader('Content-Type', 'text/html').setHeader('Cache-Control', 'max-age=0').end(links.join(''));
  });
  state.publish = (version) => {
    const info = `tide-${version}.dist-info`;
    const folder = write(scope.temporaryDirectory(), {
      'tide.py': `${PYTHON_SERVER.replace('me = {', `me = {"version": "${version}", `)}main = sys.exit\n`,
      [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: tide\nVersion: ${version}\n`,
      [`${info}/WHEEL`]: 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
      [`${info}/entry_points.txt`]: '[console_scripts]\ntide = tide:main\n',
      [`${info}/RECORD`]: '',
    });
    execFileSync('python3', ['-m', 'zipfile', '-c', 'wheel', 'tide.py', info], { cwd: folder });
    wheels.set(`/tide-${version}-py3-none-any.whl`, readFileSync(join(folder, 'wheel')));
  };
  state.publish('1.0.0');
  const env = { UV_DEFAULT_INDEX: `${state.origin}/simple`, UV_CACHE_DIR: state.cache, UV_PYTHON_DOWNLOADS: 'never' };
  state.entry = { command: 'uvx', args: ['tide'], env };
  return state;
}

export const environmentFor = (scope) => ({
  ...launcherEnvironment,
  XDG_CACHE_HOME: scope.temporaryDirectory(),
  PYTHONDONTWRITEBYTECODE: undefined,
});

export function fileOf(scope, entry) {
  const folder = write(scope.temporaryDirectory(), { 'mcp.json': JSON.stringify({ mcpServers: { tide: entry } }) });
  return join(folder, 'mcp.json');
}

export async function serve(scope, flags, env = environmentFor(scope), path = '') {
  const argv = [tidegate, '--host', '127.0.0.1', '--port', '0', '--statusEndpoint', '/status', ...flags];
  const gateway = await startListener(scope, 'the gateway', argv, { env });
  async function self(headers, args = {}) {
    const text = await (await postToolCall(gateway.origin + path, 'self', args, headers)).text();
    return JSON.parse(JSON.parse(/^(?:data: )?(\{.*)/m.exec(text)[1]).result?.content[0].text ?? assert.fail(text));
  }
  const runs = async () =>
    (await (await fetch(`${gateway.origin}/status`, { headers: { Accept: 'application/json' } })).json()).servers[0]
      .runs;
  return { ...gateway, self, runs };
}

export const serveEntry = (scope, entry, env) => serve(scope, ['--config', fileOf(scope, entry)], env, '/tide');

/** Each call gets a child. */
export function serveCommand(scope, { command, args, env }, flags = []) {
  const all = ['--outputTransport', 'streamableHttp', ...flags, '--', command, ...args];
  return serve(scope, all, { ...environmentFor(scope), ...env });
}

/** Whether this kernel can give a sandbox. Where it cannot, the gateway must say so. */
export async function hasSandbox(scope) {
  const script = '"$0" --demo --sandbox --check 2>&1 && echo works; true';
  const said = await outputOf(scope, 'the check', ['sh', '-c', script, tidegate]);
  assert.match(said, /works\n$|--sandbox (needs Landlock|cannot keep)/);
  return said.endsWith('works\n');
}
