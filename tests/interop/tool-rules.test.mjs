// The real git and filesystem servers under rules and pins, with the official clients saying yes and no.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect, connectModern, MODERN, over, overBridge, overModernHttp } from './support/clients.mjs';
import { everything } from './support/everything.mjs';
import { checkout, mcpPackage, python, serverNode, tidegate } from './support/paths.mjs';
import { outputOf, runToEnd, startListener } from './support/process.mjs';
import { configOf, launcherEnvironment, realServers } from './support/real-servers.mjs';
import { test } from './support/test.mjs';

const SLOW = { timeout: 900_000 };

const serve = (scope, flags) =>
  startListener(scope, 'the gateway', [tidegate, '--host', '127.0.0.1', '--port', '0', ...flags], {
    env: launcherEnvironment,
  });

/** The filesystem server may use all of the folder, so that only the rules keep it to the site. */
function siteWithRules(scope) {
  const folder = scope.temporaryDirectory();
  const site = join(folder, 'site');
  mkdirSync(site);
  const git = (...args) => execFileSync('git', ['-C', site, ...args], { encoding: 'utf8' }).trim();
  git('init', '--quiet', '--initial-branch=main');
  git('config', 'user.name', 'Tests');
  git('config', 'user.email', 'tests@example.test');
  git('commit', '--quiet', '--allow-empty', '--message', 'first');
  git('branch', 'feature/tides');
  writeFileSync(join(folder, 'private.txt'), 'not for the model');
  symlinkSync(folder, join(site, 'up'));
  symlinkSync(folder, join(site, 'caf\u00e9'));
  const gitRules = {
    '*': { arguments: { repo_path: { fixed: site } } },
    git_commit: { confirm: true },
    git_checkout: { name: 'switch', arguments: { branch_name: { allow: ['feature/*'] } } },
  };
  const filesRules = {
    '*': { confirm: 'writes' },
    '*_file': { arguments: { path: { under: [site] } } },
    read_multiple_files: { arguments: { paths: { under: [site] } } },
  };
  const files = [mcpPackage('server-filesystem/dist/index.js'), folder];
  const flags = configOf(scope, [
    ['git', { entry: { command: join(checkout, 'target/tools/git-server/bin/mcp-server-git'), toolRules: gitRules } }],
    ['files', { entry: { command: serverNode, args: files, toolRules: filesRules } }],
  ]);
  const audit = join(folder, 'audit.jsonl');
  return { site, git, audit, flags: [...flags, '--auditFile', audit, '--pinFile', join(folder, 'pins.json')] };
}

/** Each is a tool, its arguments, the user's answer if there is to be a question, and what the result must say. */
const callsAt = (site) => [
  ['git__switch', { branch_name: 'feature/tides', repo_path: '/elsewhere' }, null, /Switched to branch/],
  ['git__switch', { branch_name: 'main' }, null, /did not run.*"feature\/\*"/],
  ['files__write_file', { path: `${site}/no.txt`, content: 'ebb' }, 'decline', /did not allow/],
  ['files__write_file', { path: `${site}/yes.txt`, content: 'flood' }, 'accept', /Successfully wrote/],
  ['files__read_text_file', { path: `${site}/yes.txt` }, null, /^flood$/],
  ['files__read_text_file', { path: `${site}/up/private.txt` }, null, /did not run.*within/],
  ['files__read_multiple_files', { paths: [`${site}/yes.txt`, `${site}/../private.txt`] }, null, /did not run/],
  ['files__read_text_file', { path: `${site}/cafe\u0301/private.txt` }, null, /did not run.*within/],
  [
    'files__move_file',
    { path: site, source: `${site}/../private.txt`, destination: `${site}/x` },
    'accept',
    /did not run.*does not have/,
  ],
  ['git__git_add', { files: ['yes.txt'] }, null, /staged/],
  ['git__git_commit', { message: 'unwanted' }, 'cancel', /did not allow/],
  ['git__git_commit', { message: 'wanted' }, 'accept', /committed successfully/],
];

const withTypeScript = (open) => async (scope, flags, calls) => {
  const outcomes = [];
  function onQuestion({ message }) {
    outcomes.at(-1).questions.push(message);
    return { action: outcomes.at(-1).action };
  }
  const client = await open(scope, flags, { onQuestion });
  const { tools } = await client.listTools();
  assert.deepEqual(tools.find(({ name }) => name === 'git__switch').inputSchema.required, ['branch_name']);
  for (const [name, args, action] of calls) {
    outcomes.push({ action, questions: [] });
    const { content, isError } = await client.callTool({ name, arguments: args });
    Object.assign(outcomes.at(-1), { text: content[0].text, isError });
  }
  return outcomes;
};

const withPython = (environment, mode) => async (scope, flags, calls) => {
  const url = `${(await serve(scope, flags)).origin}/mcp`;
  const argv = [...python(environment, 'client_confirming.py'), mode, url, JSON.stringify(calls)];
  return JSON.parse(await outputOf(scope, 'the client', argv));
};

const legacy = async (scope, flags, options) =>
  connect(scope, over.streamableHttp((await serve(scope, flags)).origin), options);
const modern = async (scope, flags, options) =>
  connectModern(scope, overModernHttp((await serve(scope, flags)).origin), options);
const desktop = (scope, flags, options) =>
  connect(scope, overBridge(scope, [...flags, '--outputTransport', 'stdio']), options);

const CLIENTS = {
  'TypeScript 1.x': withTypeScript(legacy),
  'TypeScript 1.x on stdio': withTypeScript(desktop),
  'TypeScript 2.x': withTypeScript(modern),
  'Python 1.x': withPython('python-sdk1', 'sdk1'),
  'Python 2.x': withPython('python-sdk2', MODERN),
};

for (const [name, use] of Object.entries(CLIENTS)) {
  test(`git and the filesystem keep to their rules for ${name}`, async (scope) => {
    const { site, git, audit, flags } = siteWithRules(scope);
    const calls = callsAt(site);
    const withoutPatterns = calls.map((call) => call.slice(0, 3));
    const outcomes = await use(scope, flags, withoutPatterns);
    for (const [index, [tool, , action, expected]] of calls.entries()) {
      const { text, isError, questions } = outcomes[index];
      assert.match(text, expected);
      assert.deepEqual([Boolean(isError), questions.length], [/did not run/.test(text), action ? 1 : 0], tool);
    }
    assert.match(outcomes.at(-1).questions[0], /"git_commit" of the server "git".*"message": "wanted"\n"repo_path"/s);
    assert.deepEqual([git('log', '--format=%s'), git('branch', '--show-current')], ['wanted\nfirst', 'feature/tides']);
    assert(!existsSync(join(site, 'no.txt')));
    const audited = readFileSync(audit, 'utf8').trim().split('\n').map(JSON.parse);
    assert.deepEqual(
      audited.map(({ outcome }) => outcome),
      outcomes.map(({ isError }) => (isError ? 'refused' : 'ok')),
    );
  });
}

async function namesFor(scope, open, flags, can) {
  const client = await open(scope, flags, { can });
  const { tools } = await client.listTools();
  await client.close();
  return tools.map(({ name }) => name).sort();
}

test(
  'pins hide nothing of real servers that have not changed, from any client in either era',
  async (scope) => {
    const [command, ...args] = everything;
    const servers = [...realServers(scope, ''), ['everything', { entry: { command, args } }]];
    const config = configOf(scope, servers);
    const pins = join(scope.temporaryDirectory(), 'pins.json');
    const pinned = [...config, '--pinFile', pins];
    const run = (...flags) =>
      runToEnd(scope, 'the command', [tidegate, ...pinned, ...flags], { env: launcherEnvironment });
    assert.equal((await run('--check')).status, 0);
    const first = readFileSync(pins, 'utf8');

    for (const [open, can] of [
      [legacy, ['elicitation', 'sampling']],
      [modern, []],
    ]) {
      const expected = await namesFor(scope, open, [...config, '--no-listAtStart'], can);
      assert.deepEqual(await namesFor(scope, open, [...pinned, '--no-listAtStart'], can), expected);
    }
    assert.equal(readFileSync(pins, 'utf8'), first);
    const { status, stdout } = await run('--repin', 'everything');
    assert.deepEqual([status, /is new|has changed|has gone/.test(stdout)], [0, false], stdout);
    assert.equal(readFileSync(pins, 'utf8'), first);
  },
  SLOW,
);
