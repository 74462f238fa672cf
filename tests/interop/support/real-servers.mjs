// Ten servers as people write them in an editor's file, each with a job whose result depends on the server's state.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { chromiumPath } from './chromium.mjs';
import { callText } from './clients.mjs';
import { checkout, interop } from './paths.mjs';

const REFERENCE = '2026.8.31';
const IN_CI = ['playwright', 'thinking', 'cart'];
const PAGE = `<title>Tide</title><p id="level">low</p><button onclick="level.textContent = 'high water'">Rise</button>`;

const npx = (name, ...args) => ({ command: 'npx', args: ['-y', name, ...args] });
const uvx = (...args) => ({ command: 'uvx', args });

/** What launchers need: uv on the path, and the certificates by which this machine reaches its registries. */
export const launcherEnvironment = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => /^(NODE_EXTRA_CA|SSL_CERT_)/.test(name))),
  PATH: `${join(checkout, 'target/tools/uv/bin')}:${process.env.PATH}`,
};

export async function servePage(scope) {
  const server = createServer((_, response) => response.setHeader('Content-Type', 'text/html').end(PAGE));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  scope.defer(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/`;
}

export function using(client, prefix = '') {
  return {
    call: (name, args) => callText(client, prefix + name, args),
    read: async (uri) => (await client.readResource({ uri })).contents,
    async tools() {
      const names = (await client.listTools()).tools.map(({ name }) => name);
      return names.filter((name) => name.startsWith(prefix)).map((name) => name.slice(prefix.length));
    },
  };
}

/** A job gets `use`, which has `call`, `read` and `tools` for its server, and returns what must be the same anywhere. */
function allServers(folder, page) {
  const work = join(folder, 'work');
  mkdirSync(work);
  execFileSync('git', ['init', '--quiet', '--initial-branch=main', work]);
  writeFileSync(join(work, 'chart.txt'), 'depths');
  const asRoot = process.getuid() === 0 ? ['--no-sandbox'] : [];
  return {
    playwright: {
      entry: {
        ...npx('@playwright/mcp@0.0.86', '--headless', '--executable-path', chromiumPath(), ...asRoot),
        cwd: folder,
        env: { XDG_CACHE_HOME: folder },
      },
      async job(use) {
        await use.call('browser_navigate', { url: page });
        const before = await use.call('browser_snapshot');
        await use.call('browser_click', { element: 'Rise', target: /button "Rise".*ref=(\w+)/.exec(before)[1] });
        return [before, await use.call('browser_snapshot')];
      },
      expected: /high water/,
    },
    thinking: {
      entry: npx(`@modelcontextprotocol/server-sequential-thinking@${REFERENCE}`),
      async job(use) {
        const lengths = [];
        for (const thoughtNumber of [1, 2, 3]) {
          const thought = { thought: 'so', thoughtNumber, totalThoughts: 3, nextThoughtNeeded: thoughtNumber < 3 };
          lengths.push(JSON.parse(await use.call('sequentialthinking', thought)).thoughtHistoryLength);
        }
        return lengths;
      },
      expected: /^\[1,2,3\]$/,
      probe: ['sequentialthinking', { thought: 'so', thoughtNumber: 1, totalThoughts: 1, nextThoughtNeeded: false }],
    },
    cart: {
      entry: {
        command: 'uv',
        args: ['run', '--no-project', '--with', 'fastmcp==4.2.12', 'python', join(interop, 'python/server_cart.py')],
        env: { FASTMCP_CHECK_FOR_UPDATES: 'off' },
      },
      async job(use) {
        for (const name of ['rope', 'anchor']) await use.call('add_item', { name });
        return use.call('show_cart');
      },
      expected: /rope, anchor/,
      probe: ['show_cart', {}],
    },
    duckdb: {
      entry: uvx('mcp-server-motherduck==1.1.0', '--db-path', ':memory:', '--read-write'),
      async job(use) {
        await use.call('execute_query', { sql: "CREATE TABLE tides AS SELECT 'spring' AS kind" });
        return use.call('execute_query', { sql: 'SELECT kind FROM tides' });
      },
      expected: /spring/,
      probe: ['execute_query', { sql: 'SELECT 1' }],
    },
    sqlite: {
      entry: uvx('--with', 'mcp<2', 'mcp-server-sqlite==2025.4.25', '--db-path', join(folder, 'tides.db')),
      async job(use) {
        await use.call('append_insight', { insight: 'The moon matters' });
        return use.read('memo://insights');
      },
      expected: /The moon matters/,
      probe: ['list_tables', {}],
    },
    memory: {
      entry: {
        ...npx(`@modelcontextprotocol/server-memory@${REFERENCE}`),
        env: { MEMORY_FILE_PATH: join(folder, 'memory.jsonl') },
      },
      async job(use) {
        for (const name of ['ebb', 'flood']) {
          await use.call('create_entities', { entities: [{ name, entityType: 'tide', observations: [] }] });
        }
        return use.call('read_graph');
      },
      expected: /ebb.*flood/,
      probe: ['read_graph', {}],
    },
    filesystem: {
      entry: npx(`@modelcontextprotocol/server-filesystem@${REFERENCE}`, folder),
      async job(use) {
        const path = join(folder, 'note.txt');
        await use.call('write_file', { path, content: 'slack water' });
        return use.call('read_text_file', { path });
      },
      expected: /slack water/,
      probe: ['list_allowed_directories', {}],
    },
    git: {
      entry: uvx('mcp-server-git==2026.10.19', '--repository', work),
      job: (use) => use.call('git_status', { repo_path: work }),
      expected: /chart\.txt/,
      probe: ['git_status', { repo_path: work }],
    },
    time: {
      entry: uvx('mcp-server-time==2026.10.19'),
      job: async (use) => JSON.parse(await use.call('get_current_time', { timezone: 'Asia/Tokyo' })).timezone,
      expected: /Asia\/Tokyo/,
      probe: ['get_current_time', { timezone: 'UTC' }],
    },
    fetch: {
      entry: uvx('mcp-server-fetch==2026.10.24'),
      job: (use) => use.tools(),
      expected: /fetch/,
      // It refuses this before it makes any connection.
      probe: ['fetch', { url: 'not a URL' }],
    },
  };
}

/** Three of the servers, or with REAL_SERVERS=all, all ten. They keep their files in a new folder. */
export function realServers(scope, page, folder = scope.temporaryDirectory()) {
  assert([undefined, 'all'].includes(process.env.REAL_SERVERS), 'REAL_SERVERS is "all", or not set');
  const servers = Object.entries(allServers(folder, page));
  return servers.filter(([name]) => process.env.REAL_SERVERS || IN_CI.includes(name));
}

/** Returns the flag that serves them. */
export function configOf(scope, servers) {
  const path = join(scope.temporaryDirectory(), 'mcp.json');
  const mcpServers = Object.fromEntries(servers.map(([name, { entry }]) => [name, entry]));
  writeFileSync(path, JSON.stringify({ mcpServers }));
  return ['--config', path];
}
