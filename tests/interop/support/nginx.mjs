import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort, start } from './process.mjs';

/** `site(address)` gives the inside of the http block. */
export async function startNginx(scope, site) {
  const directory = scope.temporaryDirectory();
  const port = await freePort();
  const temporaryPaths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((use) => `${use}_temp_path ${use};`);
  writeFileSync(
    join(directory, 'nginx.conf'),
    `daemon off;
     master_process off;
     pid nginx.pid;
     error_log stderr warn;
     events {}
     http {
       access_log off;
       ${temporaryPaths.join('\n')}
       ${site(`127.0.0.1:${port}`)}
     }`,
  );
  const nginx = start(scope, 'nginx', ['nginx', '-e', 'stderr', '-p', directory, '-c', 'nginx.conf']);
  // The pid file is written once the sockets listen.
  await nginx.until('listens', () => existsSync(join(directory, 'nginx.pid')));
  return { port, origin: `http://127.0.0.1:${port}` };
}
