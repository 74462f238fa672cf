// Real servers under --sandbox: installed, fetched by npx and uvx, kept to a list of hosts, and from the manual's file.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { createAuthority } from './support/certificates.mjs';
import { callText, connect, over } from './support/clients.mjs';
import { everything } from './support/everything.mjs';
import { STATEFUL } from './support/gateway.mjs';
import { checkout, interop, mcpPackage, python, serverNode, tidegate } from './support/paths.mjs';
import { environment, runToEnd, startListener } from './support/process.mjs';
import { configOf, launcherEnvironment, realServers, servePage, using } from './support/real-servers.mjs';
import { eventually, test } from './support/test.mjs';

const SLOW = { timeout: 180_000 };
const tool = (path) => join(checkout, 'target/tools', path);

/** Tells the gateway that Landlock has its first version, as on Ubuntu 22.04. The kernel then enforces that version. */
const FIRST_LANDLOCK = ['strace', '-D', '-o', '/dev/null', '-e', 'inject=landlock_create_ruleset:retval=1:when=1'];

/** On a kernel that cannot give a sandbox, each test shows instead that the gateway refuses to start. */
function sandboxTest(name, body, options) {
  const run = async (scope) => {
    const argv = ['sh', '-c', '"$0" --demo --sandbox --check 2>&1', tidegate];
    const { status, stdout } = await runToEnd(scope, 'the check', argv);
    return status === 0 ? body(scope) : assert.match(stdout, /--sandbox (needs Landlock|cannot keep)/);
  };
  test(name, run, options);
}

/** Returns a function that opens a session. */
async function sandboxed(scope, flags, server, env, launcher = []) {
  // npx would find the servers that are installed here.
  const elsewhere = ['env', '--chdir', '/', ...launcher, tidegate];
  const argv = [
    ...elsewhere,
    '--host',
    '127.0.0.1',
    '--port',
    '0',
    ...STATEFUL,
    '--sandbox',
    ...flags,
    '--',
    ...server,
  ];
  const gateway = await startListener(scope, 'the gateway', argv, { env });
  // The launcher's strace has done its work, and would only slow the gateway down.
  const [, tracer] = /^TracerPid:\s*(\d+)/m.exec(readFileSync(`/proc/${gateway.child.pid}/status`, 'utf8'));
  if (launcher === FIRST_LANDLOCK) process.kill(Number(tracer) || assert.fail('nothing traces it'), 'SIGKILL');
  return () => connect(scope, over.streamableHttp(gateway.origin));
}

/** A cache of its own, and the certificates that this machine needs to reach its registries. */
function forFetching(scope) {
  const certificates = Object.entries(process.env).filter(([name]) => /^(NODE_EXTRA_CA|SSL_CERT_)/.test(name));
  return { ...Object.fromEntries(certificates), XDG_CACHE_HOME: scope.temporaryDirectory() };
}

function repository(scope) {
  const folder = scope.temporaryDirectory();
  execFileSync('git', ['init', '--quiet', folder]);
  writeFileSync(join(folder, 'tide.txt'), 'high');
  return folder;
}

async function assertGitWorks(client, repo_path) {
  await callText(client, 'git_add', { repo_path, files: ['tide.txt'] });
  assert.match(await callText(client, 'git_status', { repo_path }), /new file: +tide.txt/);
}

sandboxTest('the filesystem server, given /, cannot read beside its one folder', async (scope) => {
  const top = scope.temporaryDirectory();
  const [folder, beside] = [join(top, 'open'), join(top, 'beside.txt')];
  mkdirSync(folder);
  writeFileSync(beside, 'private');
  writeFileSync(join(folder, 'note.txt'), '');
  const server = [serverNode, mcpPackage('server-filesystem/dist/index.js'), '/'];
  const client = await (await sandboxed(scope, ['--allowWrite', folder, '--allowNet', 'none'], server))();
  await callText(client, 'write_file', { path: join(folder, 'note.txt'), content: 'low tide' });
  assert.equal(await callText(client, 'read_text_file', { path: join(folder, 'note.txt') }), 'low tide');
  await assert.rejects(callText(client, 'read_text_file', { path: beside }), /EACCES/);
  await assert.rejects(callText(client, 'write_file', { path: beside, content: '' }), /EACCES/);
  assert.equal(readFileSync(beside, 'utf8'), 'private');
});

sandboxTest('the everything server works, and sees no variable that it was not given', async (scope) => {
  const open = await sandboxed(scope, ['--passEnv', 'GIVEN'], everything, { GIVEN: 'yes', WITHHELD: 'secret' });
  const variables = JSON.parse(await callText(await open(), 'get-env'));
  assert.deepEqual([variables.GIVEN, variables.WITHHELD], ['yes', undefined]);
});

sandboxTest('the git server works from a virtual environment', async (scope) => {
  const folder = repository(scope);
  const open = await sandboxed(scope, ['--allowWrite', folder], [tool('git-server/bin/mcp-server-git')]);
  await assertGitWorks(await open(), folder);
});

sandboxTest(
  'npx fetches the everything server into a cache of its own, with no rule for its registry',
  async (scope) => {
    const name = '@modelcontextprotocol/server-everything';
    const { version } = JSON.parse(readFileSync(join(interop, 'node_modules', name, 'package.json')));
    const env = forFetching(scope);
    const open = await sandboxed(scope, ['--allowNet', 'api.example.com'], ['npx', '-y', `${name}@${version}`], env);
    assert.equal(JSON.parse(await callText(await open(), 'get-env')).npm_config_no_proxy, '*');
    const cache = readdirSync(join(env.XDG_CACHE_HOME, 'tidegate')).find((name) => !name.includes('-'));
    assert.equal(readdirSync(join(env.XDG_CACHE_HOME, 'tidegate', cache, 'npm/_npx')).length, 1);
  },
  SLOW,
);

sandboxTest(
  'uvx fetches the git server, with no flag but its repository',
  async (scope) => {
    const [pin] = /^mcp-server-git==\S+/m.exec(readFileSync(join(interop, 'python/git.txt'), 'utf8'));
    const folder = repository(scope);
    const open = await sandboxed(scope, ['--allowWrite', folder], [tool('uv/bin/uvx'), pin], forFetching(scope));
    await assertGitWorks(await open(), folder);
  },
  SLOW,
);

sandboxTest(
  "uvx fetches the git server with Landlock's first version",
  async (scope) => {
    const [pin] = /^mcp-server-git==\S+/m.exec(readFileSync(join(interop, 'python/git.txt'), 'utf8'));
    const folder = repository(scope);
    const server = [tool('uv/bin/uvx'), pin];
    const open = await sandboxed(scope, ['--allowWrite', folder], server, forFetching(scope), FIRST_LANDLOCK);
    await assertGitWorks(await open(), folder);
  },
  SLOW,
);

sandboxTest("with Landlock's first version, a file moves only between folders that can be written", async (scope) => {
  const top = scope.temporaryDirectory();
  ['open/inner', 'shown'].forEach((folder) => mkdirSync(join(top, folder), { recursive: true }));
  ['open/a', 'open/b', 'shown/c'].forEach((file) => writeFileSync(join(top, file), ''));
  const attempts = `cd ${top}; ln -s ../shown open/way; ln -s ../shown/c open/link
    ln open/a open/inner/linked; ln shown/c open/c; ln open/way/c open/d; ln -L open/link open/inner/e; ln open/a shown/a
    exec "$@"`;
  const server = ['sh', '-c', attempts, 'sh', serverNode, mcpPackage('server-filesystem/dist/index.js'), top];
  const flags = ['--allowWrite', join(top, 'open'), '--allowRead', top, interop, serverNode];
  const client = await (await sandboxed(scope, flags, server, {}, FIRST_LANDLOCK))();
  const move = (from, to) => callText(client, 'move_file', { source: join(top, from), destination: join(top, to) });
  await move('open/a', 'open/inner/a');
  await assert.rejects(move('open/b', 'shown/b'), /EXDEV|EACCES/);
  await assert.rejects(move('shown/c', 'open/c'), /EXDEV|EACCES/);
  const names = ['open', 'open/inner', 'shown'].map((folder) => readdirSync(join(top, folder)).sort().join(' '));
  assert.deepEqual(names, ['b inner link way', 'a linked', 'c']);
});

const OWN_NETWORK = `ip link set lo up; ip address add 11.0.0.1/32 dev lo; mount --bind "$0" /etc/hosts; exec "$@"`;

/** The gateway serves on stdio, in a network of its own in which both names lead to a mock. */
async function amongMocks(scope, server) {
  const hosts = join(scope.temporaryDirectory(), 'hosts');
  writeFileSync(hosts, '11.0.0.1 open.test closed.test\n');
  const { caFile, issue } = createAuthority(scope);
  const { certificate, key } = issue({ names: 'DNS:open.test,DNS:closed.test' });
  const rules = ['--sandbox', '--allowNet', 'open.test', '--allowRead', interop];
  const args = [
    ...['--map-root-user', '--net', '--mount', 'sh', '-ec', OWN_NETWORK, hosts],
    ...[process.execPath, join(interop, 'peers/mock-hosts.mjs'), certificate, key],
    ...[tidegate, '--outputTransport', 'stdio', ...rules, '--', ...server],
  ];
  const env = { ...environment, ...forFetching(scope), NODE_EXTRA_CA_CERTS: caFile, SSL_CERT_FILE: caFile };
  const transport = new StdioClientTransport({ command: 'unshare', args, env, stderr: 'pipe' });
  const log = scope.record('the gateway', transport.stderr);
  return { client: await connect(scope, transport), log };
}

const nodeServer = join(interop, 'peers/getting-server.mjs');
for (const [name, server, clients] of [
  ...[...new Set([serverNode, process.execPath])].map((node) => [node, [node, nodeServer], ['fetch', 'http']]),
  ['Python', python('python-sdk1', 'server_getting.py'), ['httpx', 'urllib', 'direct']],
]) {
  sandboxTest(`a server on ${name} reaches the host that is allowed, and not another`, async (scope) => {
    const { client: session, log } = await amongMocks(scope, server);
    for (const client of clients) {
      for (const scheme of ['http', 'https']) {
        const get = (host) => callText(session, 'get', { client, url: `${scheme}://${host}/` });
        assert.equal(await get('open.test'), 'Hello from open.test', `${client} ${scheme}`);
        assert.doesNotMatch(await get('closed.test').catch(String), /Hello/, `${client} ${scheme}`);
      }
    }
    const refusals = () => log.text.match(/Server \S+ may not reach closed\.test/g)?.length;
    await eventually('each refusal is logged', () => refusals() >= 2 * clients.length);
    assert.doesNotMatch(log.text, /asked for closed/);
  });
}

/** The entries of the manual's file, with its paths and its page's port in the place of the examples. */
function manualsEntries(folder, page) {
  const manual = readFileSync(join(checkout, 'docs/confinement.md'), 'utf8');
  const [, text] = /### Ten real servers\n[^]*?```json\n([^]*?)```/.exec(manual);
  const filled = text.replaceAll(/(~|\$\{userHome\})\/data/g, folder).replaceAll(':3000', `:${new URL(page).port}`);
  return JSON.parse(filled.replaceAll('~/cart', join(interop, 'python'))).mcpServers;
}

/** The tests pin each version, and find the browser for themselves. */
const unpinned = (word) => word.replace(/(?<=.)(@|==)[\d.]+$/, '').replace(/^\/.*\/chromium$/, 'chromium');

sandboxTest(
  "real servers do their jobs from the manual's file",
  async (scope) => {
    const page = await servePage(scope);
    const folder = scope.temporaryDirectory();
    const entries = manualsEntries(folder, page);
    assert.equal(Object.keys(entries).length, 10);
    // Each is fetched anew, so only the browser is, unless all are asked for.
    const chosen = realServers(scope, page, folder).filter(
      ([name]) => process.env.REAL_SERVERS || name === 'playwright',
    );
    const servers = chosen.map(([name, server]) => {
      const { args, env } = entries[name];
      const pinned = args.map((word) => server.entry.args.find((own) => unpinned(own) === unpinned(word)) ?? word);
      return [
        name,
        { ...server, entry: { ...entries[name], args: pinned, env: { FASTMCP_CHECK_FOR_UPDATES: 'off', ...env } } },
      ];
    });
    const env = { ...launcherEnvironment, ...forFetching(scope), TIDEGATE_PORT: '0' };
    const argv = [tidegate, '--sandbox', ...configOf(scope, servers)];
    const gateway = await startListener(scope, 'the gateway', argv, { env });
    for (const [name, { job, expected }] of servers) {
      const client = await connect(scope, over.streamableHttp(`${gateway.origin}/${name}`));
      assert.match(JSON.stringify(await job(using(client))), expected, name);
    }
  },
  { timeout: 900_000 },
);
