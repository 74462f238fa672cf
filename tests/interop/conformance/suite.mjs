// Runs the official conformance suite and reads its results.

import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { mcpPackage } from '../support/paths.mjs';
import { runToEnd } from '../support/process.mjs';

/** The suite's frozen list of what a revision requires of a `server` or a `client`. */
export function requiredScenarios(role, version) {
  const yaml = readFileSync(mcpPackage(`conformance/requirements/${version}.yaml`), 'utf8');
  return new RegExp(`^${role}:\\n((?: +- .+\\n)+)`, 'm').exec(yaml)[1].match(/(?<=- ).+/g);
}

export async function runSuite(scope, args) {
  const results = scope.temporaryDirectory();
  const argv = [process.execPath, mcpPackage('conformance/dist/index.js'), ...args, '--output-dir', results];
  const { status } = await runToEnd(scope, 'the suite', argv);

  function directoryOf(scenario) {
    const pattern = new RegExp(`^(server-)?${scenario}-\\d{4}-[^/]*$`);
    return readdirSync(results, { recursive: true }).find((name) => pattern.test(name));
  }

  /** What the scenario's checks with that status said. */
  function messages(scenario, wanted) {
    const file = join(results, directoryOf(scenario) ?? scenario, 'checks.json');
    assert(existsSync(file), `${scenario} wrote no result`);
    const checks = JSON.parse(readFileSync(file, 'utf8'));
    assert(checks.length > 0, `${scenario} checked nothing`);
    return checks
      .filter((check) => check.status === wanted)
      .map((check) => `${check.id}: ${check.errorMessage ?? check.description}`);
  }

  return {
    status,
    has: (scenario) => directoryOf(scenario) !== undefined,
    failures: (scenario) => messages(scenario, 'FAILURE'),
    warnings: (scenario) => messages(scenario, 'WARNING'),
    successes: (scenario) => messages(scenario, 'SUCCESS'),
  };
}
