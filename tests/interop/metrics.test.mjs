// Prometheus's own parser reads the metrics, and they tell what happened.

import assert from 'node:assert/strict';
import { callText, connect, over } from './support/clients.mjs';
import { startGateway, STATEFUL, untilChildless } from './support/gateway.mjs';
import { python } from './support/paths.mjs';
import { outputOf } from './support/process.mjs';
import { test, times } from './support/test.mjs';

const startWithMetrics = (scope) => startGateway(scope, ['--demo', ...STATEFUL, '--metricsEndpoint', '/metrics']);

async function scrape(scope, { origin }) {
  const response = await fetch(`${origin}/metrics`);
  assert.equal(response.status, 200);
  assert.match(response.headers.get('Content-Type'), /^text\/plain/);
  const text = await response.text();
  const families = JSON.parse(
    await outputOf(scope, 'the parser', python('prometheus', 'parse_metrics.py'), { input: text }),
  );
  const samples = families.flatMap((family) => family.samples);

  function named(name) {
    const found = samples.filter((sample) => sample.name === name);
    assert.notDeepEqual(found, [], `there is no ${name}`);
    return found;
  }
  const total = (name) => named(name).reduce((sum, { value }) => sum + value, 0);
  return { text, families, samples, named, total };
}

test('every family is well formed', async (scope) => {
  const gateway = await startWithMetrics(scope);
  await callText(await connect(scope, over.streamableHttp(gateway.origin)), 'echo', { text: 'counted' });
  const { text, families, samples, named } = await scrape(scope, gateway);

  assert(text.endsWith('\n'));
  for (const { name, type, help } of families) {
    assert.match(name, /^tidegate_[a-z_]+$/);
    assert.match(type, /^(counter|gauge|histogram)$/, `the type of ${name}`);
    assert.notEqual(help, '', `${name} has no help`);
  }
  assert.equal(new Set(families.map(({ name }) => name)).size, families.length, 'a family is repeated');
  assert.equal(
    new Set(samples.map(({ name, labels }) => JSON.stringify([name, labels]))).size,
    samples.length,
    'a series is repeated',
  );
  for (const { labels } of named('tidegate_calls_total'))
    assert.deepEqual(Object.keys(labels).sort(), ['outcome', 'server']);

  for (const count of named('tidegate_call_duration_seconds_count')) {
    const inSeries = ({ labels }) => Object.entries(count.labels).every(([label, value]) => labels[label] === value);
    const buckets = named('tidegate_call_duration_seconds_bucket').filter(inSeries);
    const values = buckets.map(({ value }) => value);
    assert.deepEqual(
      values,
      values.toSorted((a, b) => a - b),
      'the buckets are not cumulative',
    );
    assert.deepEqual([buckets.at(-1).labels.le, values.at(-1)], ['+Inf', count.value]);
  }
});

test('counters and gauges follow a session', async (scope) => {
  const gateway = await startWithMetrics(scope);
  const transport = over.streamableHttp(gateway.origin);
  const client = await connect(scope, transport);
  await callText(client, 'echo', { text: 'first' });
  const before = await scrape(scope, gateway);

  await times(5, (index) => callText(client, 'add', { a: index, b: 1 }));
  const during = await scrape(scope, gateway);
  for (const name of ['tidegate_calls_total', 'tidegate_call_duration_seconds_count']) {
    assert.equal(during.total(name) - before.total(name), 5, name);
  }
  assert.equal(during.total('tidegate_sessions'), 1);
  assert.equal(during.total('tidegate_children'), 1);
  assert(during.total('tidegate_connections') >= 1);

  await transport.terminateSession();
  await untilChildless(gateway);
  const after = await scrape(scope, gateway);
  assert.equal(after.total('tidegate_sessions'), 0);
  assert.equal(after.total('tidegate_children'), 0);
});

test("a client's text never becomes a label", async (scope) => {
  const gateway = await startWithMetrics(scope);
  const client = await connect(scope, over.streamableHttp(gateway.origin));
  await assert.rejects(callText(client, 'marker"} 1\nmarker{a="'));
  const { text, total } = await scrape(scope, gateway);
  assert(total('tidegate_calls_total') >= 1);
  assert.doesNotMatch(text, /marker/);
});
