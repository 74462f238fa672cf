import { join, resolve } from 'node:path';

export const interop = resolve(import.meta.dirname, '..');
export const checkout = resolve(interop, '../..');

const staticBuild = join(checkout, 'target/x86_64-unknown-linux-musl/release/tidegate');
export const tidegate = process.env.TIDEGATE_BINARY || staticBuild;
export const serverNode = process.env.SERVER_NODE || process.execPath;
export const mcpPackage = (path) => join(interop, 'node_modules/@modelcontextprotocol', path);

/** The argv that runs a script of python/ in one of the environments that .ci/interop makes. */
export const python = (environment, script) => [
  join(checkout, 'target/tools', environment, 'bin/python'),
  join(interop, 'python', script),
];
