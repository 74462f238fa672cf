// Node's test function with a deadline, clean-up in reverse order, and logs that appear only on failure.

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test as nodeTest } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

const SHOWN_LOG_LINES = 60;

class Scope {
  #cleanups = [];
  #logs = [];

  constructor(context) {
    this.note = (text) => context.diagnostic(text);
  }

  defer(cleanup) {
    this.#cleanups.push(cleanup);
  }

  /** Collects the streams' text, to be shown if the test fails. */
  record(name, ...streams) {
    const log = { name, text: '' };
    for (const stream of streams) stream.setEncoding('utf8').on('data', (text) => (log.text += text));
    this.#logs.push(log);
    return log;
  }

  temporaryDirectory() {
    const directory = mkdtempSync(join(tmpdir(), 'tidegate-interop-'));
    this.defer(() => rmSync(directory, { recursive: true, force: true }));
    return directory;
  }

  async close(passed) {
    const errors = [];
    for (const cleanup of this.#cleanups.reverse()) {
      try {
        await cleanup();
      } catch (error) {
        errors.push(error);
      }
    }
    if (!passed || errors.length > 0) this.#showLogs();
    if (errors.length > 0) throw errors[0];
  }

  #showLogs() {
    for (const { name, text } of this.#logs.filter((log) => log.text !== '')) {
      const lines = text.trimEnd().split('\n').slice(-SHOWN_LOG_LINES);
      this.note([`Log of ${name}:`, ...lines.map((line) => line.slice(0, 400))].join('\n    '));
    }
  }
}

export function test(name, body, { timeout = 60_000 } = {}) {
  nodeTest(name, { timeout }, (context) => {
    const scope = new Scope(context);
    context.after(() => scope.close(context.passed));
    return body(scope);
  });
}

/** Polls until the probe returns something truthy, and returns that. */
export async function eventually(what, probe) {
  const deadline = Date.now() + 20_000;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`gave up waiting until ${what}`);
    await sleep(20);
  }
}

export const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));
