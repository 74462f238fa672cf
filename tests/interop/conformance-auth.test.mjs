// The official suite's OAuth scenarios, with the bridge as the client.

import assert from 'node:assert/strict';
import { requiredScenarios, runSuite } from './conformance/suite.mjs';
import { tidegate } from './support/paths.mjs';
import { shellCommand } from './support/process.mjs';
import { test } from './support/test.mjs';

const command = shellCommand([process.execPath, 'conformance/auth-host.mjs', tidegate]);

/** Each selection is one run, since starting the suite takes longer than a scenario does. */
async function check(scope, selections, scenarios) {
  const runs = [];
  for (const selection of selections) runs.push(await runSuite(scope, ['client', ...selection, '--command', command]));
  for (const scenario of scenarios) {
    const suite = runs.find((run) => run.has(scenario));
    assert(suite, `${scenario} did not run`);
    assert.deepEqual([scenario, ...suite.failures(scenario), ...suite.warnings(scenario)], [scenario]);
    assert.notDeepEqual(suite.successes(scenario), [], scenario);
  }
  for (const run of runs) assert.equal(run.status, 0);
}

for (const { version, required, groups } of [
  { version: '2025-11-25', required: 14, groups: ['auth'] },
  { version: '2026-07-28', required: 25, groups: ['auth', 'draft'] },
]) {
  test(`the bridge passes the ${required} OAuth scenarios that ${version} requires`, (scope) => {
    const scenarios = requiredScenarios('client', version).filter((scenario) => scenario.startsWith('auth/'));
    assert.equal(scenarios.length, required);
    const selections = groups.map((group) => ['--suite', group, '--spec-version', version]);
    return check(scope, selections, scenarios);
  });
}

for (const scenario of [
  'auth/2025-03-26-oauth-metadata-backcompat',
  'auth/2025-03-26-oauth-endpoint-fallback',
  'auth/client-credentials-basic',
  'auth/client-credentials-jwt',
]) {
  test(`the bridge passes ${scenario}`, (scope) => check(scope, [['--scenario', scenario]], [scenario]));
}
