// Runs the commands and files of docs/recipes.md. Only npm's downloads and the outside hosts have stand-ins.

import assert from 'node:assert/strict';
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { UnauthorizedError } from '@modelcontextprotocol/sdk/client/auth.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { launchChromium } from './support/chromium.mjs';
import { callText, connect, createAuthProvider, over } from './support/clients.mjs';
import { checkout, interop, tidegate } from './support/paths.mjs';
import { descendants, environment, freePort, outputOf, shellCommand, startListener } from './support/process.mjs';
import { listen, signIn, startProtectedServer } from './support/provider.mjs';
import { eventually, test, times } from './support/test.mjs';

const page = readFileSync(join(checkout, 'docs/recipes.md'), 'utf8');

/** A file is a JSON block after a sentence that ends with its name. */
const sections = page.split(/^## /m).map((text) => ({
  title: text.split('\n')[0],
  scripts: [...text.matchAll(/^```sh\n(.*?)^```/gms)].map(([, script]) => script),
  files: [...text.matchAll(/`([^`\n]+)`:\n\n```json\n(.*?)^```/gms)].map(([, name, content]) => ({ name, content })),
}));

/** Links the commands of packages that are installed here already. */
const NPM = `#!/bin/sh -e
[ "$1 $2" = "install --global" ]
shift 2
for package; do
  test -d "$MODULES/$package"
  ln -sf "$MODULES/.bin/mcp-\${package#*/}" "$HOME"
done
`;

/** An empty home, in which the page's ports are a free one of loopback, and its hosts are this machine. */
async function createMachine(scope) {
  const [home, port] = [scope.temporaryDirectory(), await freePort()];
  const origin = `http://127.0.0.1:${port}`;
  const path = (name) => join(home, name);
  symlinkSync(tidegate, path('tidegate'));
  writeFileSync(path('npm'), NPM, { mode: 0o755 });
  const env = {
    HOME: home,
    XDG_STATE_HOME: path('state'),
    PATH: `${home}:${environment.PATH}`,
    MODULES: join(interop, 'node_modules'),
  };
  const hosts = new Map([
    [/(localhost|raspberrypi\.local|mcp\.example\.com):(8000|8443)/g, `127.0.0.1:${port}`],
    ['--port 8443', `--port ${port}`],
    ['https://mcp.example.com', origin],
  ]);
  const local = (text) => [...hosts].reduce((text, [from, to]) => text.replaceAll(from, to), text);
  const shell = (script) => ['sh', '-ec', `cd "$HOME"\n${local(script)}`];
  return {
    origin,
    env,
    hosts,
    path,
    read: (name) => readFileSync(path(name), 'utf8').trim(),
    save: ({ files }) => files.forEach(({ name, content }) => writeFileSync(path(name), local(content))),
    run: (script) => outputOf(scope, script, shell(script), { env }),
    // `exec` lets the test's signals reach the gateway.
    serve: (script) =>
      startListener(scope, 'the gateway', shell(`exec ${script}`), {
        env: { ...env, TIDEGATE_HOST: '127.0.0.1', TIDEGATE_PORT: `${port}` },
      }),
  };
}

const DEMO_ON_STDIO = ['--demo', '--outputTransport', 'stdio'];
const PI = 'Twenty servers on a Raspberry Pi';

/** A later recipe uses the servers of that one. */
async function installServers(machine) {
  const pi = sections.find(({ title }) => title === PI);
  machine.save(pi);
  await machine.run(pi.scripts[0].replace(/^tidegate.*/m, ''));
}

const toolNames = ({ tools }) => tools.map(({ name }) => name);

const RECIPES = {
  async '# Recipes'(scope, machine, [hello]) {
    assert.equal(JSON.parse(await machine.run(hello)).content[0].text, 'hello');
  },

  async 'One gateway for every editor window'(scope, machine, [install, serve]) {
    await machine.run(install);
    const gateway = await machine.serve(serve);
    const entry = machine.read('mcp.json').replace('${userHome}', machine.env.HOME);
    const open = () =>
      connect(scope, new StdioClientTransport({ ...JSON.parse(entry).mcpServers.all, env: machine.env }));
    for (const window of await times(3, open)) assert.match(await callText(window, 'memory__read_graph'), /entities/);
    await eventually('one server is left', () => descendants(gateway.pid).length === 1);
  },

  async 'A server in a 128 MiB container'(scope, machine, [install, serve, use]) {
    assert.match(await machine.run(install), /default: ok.* fits? the limits/);
    const gateway = await machine.serve(serve);
    assert.match(await machine.run(use), /entities/);
    const clients = await times(10, () => connect(scope, over.streamableHttp(machine.origin)));
    for (const client of clients) assert.match(await callText(client, 'read_graph'), /entities/);
    assert.equal(descendants(gateway.pid).length, 1);
  },

  async [PI](scope, machine, [install, serve, use]) {
    const file = JSON.parse(machine.read('mcp.json'));
    for (let n = 3; n <= 20; n++) file.mcpServers[`demo${n}`] = { command: 'tidegate', args: DEMO_ON_STDIO };
    writeFileSync(machine.path('mcp.json'), JSON.stringify(file));
    assert.equal((await machine.run(install)).match(/: ok,/g).length, 20);

    const requestInit = { headers: { Authorization: `Bearer ${machine.read('tokens.txt')}` } };
    const open = () => connect(scope, over.streamableHttp(machine.origin, { requestInit }));
    const countServers = async (client) =>
      new Set(toolNames(await client.listTools()).map((name) => name.split('__')[0])).size;
    const first = await machine.serve(serve);
    assert.match(await machine.run(use), /\/notes/);
    const client = await open();
    await eventually('all are listed', async () => (await countServers(client)) === 20);
    await client.close();
    assert.equal(await first.stop(), 0);

    const second = await machine.serve(serve);
    const later = await open();
    assert.deepEqual(descendants(second.pid), []);
    assert.equal(await countServers(later), 20);
    assert.equal(await callText(later, 'demo20__echo', { text: 'tide' }), 'tide');
    assert.match(await callText(later, 'memory__read_graph'), /entities/);
  },

  async 'A team behind one URL'(scope, machine, [makeTokens, makeCertificate, serve, list, curl]) {
    machine.hosts.set('DNS:mcp.example.com', 'IP:127.0.0.1');
    await machine.run(makeCertificate);
    await machine.run(makeTokens);
    const gateway = await machine.serve(serve);

    const forSupport = toolNames(JSON.parse(await machine.run(list)));
    assert(forSupport.includes('files__read_text_file'));
    for (const name of forSupport) assert.match(name, /^files__(read|list)_/);
    const forDeveloper = toolNames(JSON.parse(await machine.run(list.replace('support', 'developer'))));
    assert(forDeveloper.includes('files__write_file') && forDeveloper.includes('memory__read_graph'));
    assert.match(JSON.parse(await machine.run(curl)).result.content[0].text, /\/notes/);
    await gateway.until('names the caller', () => gateway.log.text.includes('caller=support'));

    const { developer } = JSON.parse(machine.read('callers.json')).callers;
    writeFileSync(machine.path('callers.json'), JSON.stringify({ callers: { developer } }));
    gateway.child.kill('SIGHUP');
    await gateway.until('reloads', () => /reloaded/i.test(gateway.log.text));
    assert.match(await machine.run(`! ${list.trim()} 2>&1`), /401/);
  },

  async 'A hosted client with the built-in login'(scope, machine, [makeToken, serve]) {
    await installServers(machine);
    await machine.run(makeToken);
    const [gateway, browser, site] = await Promise.all([machine.serve(serve), launchChromium(scope), listen(scope)]);
    site.server.on('request', (_, response) => response.end('Done'));
    const authProvider = createAuthProvider(`${site.origin}/callback`, { client_name: 'A hosted client' });
    const first = over.streamableHttp(machine.origin, { authProvider });
    await assert.rejects(connect(scope, first), UnauthorizedError);

    const tab = await browser.newPage();
    await tab.goto(authProvider.saved.url);
    await tab.getByLabel('Your token').fill(machine.read('tokens.txt'));
    await Promise.all([tab.waitForURL(/[?&]code=/), tab.keyboard.press('Enter')]);
    await first.finishAuth(new URL(tab.url()).searchParams.get('code'));

    // The login outlives the process, since the key does.
    await gateway.stop();
    await machine.serve(serve);
    const client = await connect(scope, over.streamableHttp(machine.origin, { authProvider }));
    assert.match(await callText(client, 'memory__read_graph'), /entities/);
  },

  async 'A desktop bridge to an OAuth server'(scope, machine, [logIn, logOut], section) {
    const [server, browser] = await Promise.all([startProtectedServer(scope), launchChromium(scope)]);
    machine.hosts.set('https://wiki.example.com/mcp', server.flags[1]);
    machine.save(section);
    writeFileSync(machine.path('tab'), '');
    machine.env.BROWSER = shellCommand(['sh', '-c', 'echo "$1" > "$0"', machine.path('tab')]);
    async function approve() {
      const tab = await browser.newPage();
      await tab.goto(await eventually('a tab opens', () => machine.read('tab')));
      await signIn(tab, 'reader');
    }
    await Promise.all([machine.run(logIn), approve()]);

    const { wiki } = JSON.parse(machine.read('claude_desktop_config.json')).mcpServers;
    const transport = new StdioClientTransport({ ...wiki, env: machine.env, stderr: 'pipe' });
    scope.record('the bridge', transport.stderr);
    assert.equal(await callText(await connect(scope, transport), 'whoami'), 'reader');
    await machine.run(logOut);
    assert(!(await server.isLastRefreshTokenGood()));
  },
};

test('the page has these recipes and no others', () => {
  assert.deepEqual(
    sections.map(({ title }) => title),
    Object.keys(RECIPES),
  );
});

for (const section of sections) {
  test(section.title, async (scope) => {
    const machine = await createMachine(scope);
    machine.save(section);
    // A recipe's test takes its scripts in order, and must leave none.
    const scripts = section.scripts.values();
    await RECIPES[section.title](scope, machine, scripts, section);
    assert.deepEqual([...scripts], []);
  });
}
