// Builds docs/deploy/node/Dockerfile, and runs it by itself and as docs/deploy/kubernetes.yaml does.
// So that no image registry is needed, its base is made of this machine's Node, npm and shell.

import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { callText, connect, over } from '../interop/support/clients.mjs';
import { checkout } from '../interop/support/paths.mjs';
import { eventually, test } from '../interop/support/test.mjs';
import { IMAGE, startContainer, unpack } from './containers.mjs';
import { run, version } from './support.mjs';

const deploy = (path) => join(checkout, 'docs/deploy', path);
const dockerfile = readFileSync(deploy('node/Dockerfile'), 'utf8');

async function fillBase(scope, root) {
  const bin = dirname(process.execPath);
  const programs = [process.execPath, '/bin/sh', '/usr/bin/env'];
  const libraries = (await run(scope, 'ldd', ...programs)).match(/\/\S+(?= \(0x)/g);
  const npm = dirname(dirname(realpathSync(join(bin, 'npm'))));
  await run(scope, 'cp', '-rL', '--parents', ...new Set([...programs, ...libraries]), npm, root);
  await run(scope, 'cp', '-P', '--parents', join(bin, 'npm'), root);
  for (const folder of ['usr/local/lib', 'root', 'tmp']) mkdirSync(join(root, folder), { recursive: true });

  // The build runs offline, from a cache that is filled here.
  const server = /npm install --global (\S+)/.exec(dockerfile)[1];
  await run(scope, 'npm', 'install', '-g', '--prefix', scope.temporaryDirectory(), '--cache', `${root}/cache`, server);
  const registry = (await run(scope, 'npm', 'config', 'get', 'registry')).trim();
  const settings = { offline: true, cache: '/cache', prefix: '/usr/local', registry };
  const variables = Object.entries(settings).map(([name, value]) => `npm_config_${name}=${value}`);
  return [`PATH=/usr/local/bin:${bin}:/usr/bin:/bin`, ...variables];
}

async function build(scope) {
  const scratch = scope.temporaryDirectory();
  const storage = ['--root', `${scratch}/storage`, '--runroot', `${scratch}/run`, '--storage-driver', 'vfs'];
  const buildah = async (...args) => (await run(scope, 'buildah', ...storage, ...args)).trim();

  const base = await buildah('from', 'scratch');
  const variables = await fillBase(scope, await buildah('mount', base));
  await buildah('config', ...variables.flatMap((variable) => ['--env', variable]), base);
  await buildah('commit', base, /^FROM (\S+)/m.exec(dockerfile)[1]);
  await buildah('tag', await buildah('pull', '--quiet', IMAGE), `tidegate:${version}`);

  const built = `oci:${scratch}/built:one`;
  await buildah('build', '--isolation', 'chroot', '--pull-never', '--tag', built, deploy('node'));
  return unpack(scope, built);
}

async function checkServer(scope, transport) {
  const client = await connect(scope, transport);
  assert.match(await callText(client, 'echo', { message: 'from an image' }), /from an image/);
}

async function checkAsPod(scope, image) {
  const toJson = 'import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(open(sys.argv[1])))))';
  const [, set] = JSON.parse(await run(scope, 'python3', '-c', toJson, deploy('kubernetes.yaml')));
  const [container] = set.spec.template.spec.containers;
  const secret = join(image.root, container.volumeMounts.find(({ name }) => name === 'tokens').mountPath);
  mkdirSync(secret, { recursive: true });
  writeFileSync(join(secret, 'tokens'), 'a-token-for-the-pod');

  const pod = await startContainer(scope, {
    root: image.root,
    args: [...container.command, ...container.args],
    env: [...image.env, `${container.env[0].name}=tidegate-0`],
    user: { uid: container.securityContext.runAsUser, gid: container.securityContext.runAsGroup },
  });
  for (const { httpGet } of [container.livenessProbe, container.readinessProbe])
    await eventually(`${httpGet.path} answers`, async () => (await fetch(pod.origin + httpGet.path)).ok);
  assert.equal((await fetch(`${pod.origin}/mcp`)).status, 401);

  const transport = over.streamableHttp(pod.origin, {
    requestInit: { headers: { 'X-API-Key': 'a-token-for-the-pod' } },
  });
  await checkServer(scope, transport);
  assert.match(transport.sessionId, /^tidegate-0\./);
  assert.equal(await pod.stop(), 0);
}

test(
  "the example image serves its Node server, with its own command and with the manifest's",
  async (scope) => {
    const image = await build(scope);
    const container = await startContainer(scope, image);
    await checkServer(scope, over.streamableHttp(container.origin));
    assert.equal(await container.stop(), 0);
    await checkAsPod(scope, image);
  },
  { timeout: 10 * 60_000 },
);
