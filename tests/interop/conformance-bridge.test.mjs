// The official suite's client scenarios, with the bridge as the client. Those for OAuth have their own file.

import assert from 'node:assert/strict';
import { requiredScenarios, runSuite } from './conformance/suite.mjs';
import { tidegate } from './support/paths.mjs';
import { shellCommand } from './support/process.mjs';
import { test } from './support/test.mjs';

const command = shellCommand([process.execPath, 'conformance/bridge-host.mjs', tidegate, '--streamableHttp']);

for (const [version, required] of Object.entries({ '2025-11-25': 4, '2026-07-28': 7 })) {
  const scenarios = requiredScenarios('client', version).filter((scenario) => !scenario.startsWith('auth/'));
  assert.equal(scenarios.length, required);

  for (const scenario of scenarios) {
    test(`the bridge passes ${scenario} at ${version}`, async (scope) => {
      const suite = await runSuite(scope, [
        'client',
        '--scenario',
        scenario,
        '--spec-version',
        version,
        '--command',
        command,
      ]);
      assert.deepEqual(suite.failures(scenario), []);
      assert.deepEqual(suite.warnings(scenario), []);
      assert.notDeepEqual(suite.successes(scenario), []);
      assert.equal(suite.status, 0);
    });
  }
}
