#!/usr/bin/env node
// Starts the binary from the optional package that npm chose for this machine.

import { spawn } from 'node:child_process';
import { accessSync, constants as files } from 'node:fs';
import { createRequire } from 'node:module';
import { constants } from 'node:os';

const require = createRequire(import.meta.url);

const tiedToParent = { TIDEGATE_EXIT_WITH_PARENT: 'true', ...process.env };

/** @param {string} message @returns {never} */
function fail(message) {
  console.error(`tidegate: ${message}`);
  process.exit(1);
}

/** @param {string} binary @param {unknown} error */
const cannotRun = (binary, error) => fail(`cannot run ${binary}: ${/** @type {NodeJS.ErrnoException} */ (error).code}`);

/** @returns {string} */
function findBinary() {
  if (process.platform !== 'linux') {
    const place = process.platform === 'win32' ? 'WSL or a Linux container' : 'a Linux container or virtual machine';
    fail(`this program needs Linux, so run the same command in ${place}`);
  }
  const name = `tidegate-linux-${process.arch}`;
  if (!(name in require('./package.json').optionalDependencies)) {
    fail(`there is no binary for ${process.arch}, so build one from the source with cargo`);
  }
  try {
    return require.resolve(`${name}/tidegate`);
  } catch {
    fail(`the package ${name} is missing, so install tidegate again without --omit=optional`);
  }
}

/**
 * For a Node that cannot replace itself with another program.
 * @param {string} binary
 * @param {string[]} args
 */
function runAsChild(binary, args) {
  // The arguments may hold a token, and the title takes their place in the process list.
  process.title = 'tidegate launcher';
  // A handler runs only after this function has returned, so no signal falls between the start and the relay.
  /** @type {NodeJS.Signals[]} */
  const relayed = ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGQUIT'];
  for (const signal of relayed) process.on(signal, () => gateway.kill(signal));

  const gateway = spawn(binary, args, {
    stdio: 'inherit',
    // In our process group it would get Ctrl-C twice, and a second signal cuts its drain short.
    detached: true,
    // KILL cannot be passed on.
    env: tiedToParent,
  });
  gateway.on('error', (error) => cannotRun(binary, error));
  gateway.on('exit', (code, signal) => {
    if (signal === null) process.exit(code);
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
    // Node ignores some signals, and PID 1 survives its own.
    process.exit(128 + constants.signals[signal]);
  });
}

const binary = findBinary();
const args = process.argv.slice(2);
try {
  // Node aborts with a stack trace if execve fails.
  accessSync(binary, files.X_OK);
} catch (error) {
  cannotRun(binary, error);
}
// npx starts us through a shell, which may die of a TERM to npx without passing it on.
const isUnderNpx =
  process.env.npm_lifecycle_event === 'npx' && /^"?tidegate"?$/.test(process.env.npm_lifecycle_script ?? '');
if (process.execve) process.execve(binary, [binary, ...args], isUnderNpx ? tiedToParent : process.env);
else runAsChild(binary, args);
