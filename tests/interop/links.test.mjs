// Every relative link of the manual leads to a file, and every anchor to a heading.

import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { checkout } from './support/paths.mjs';
import { test } from './support/test.mjs';

const docs = readdirSync(join(checkout, 'docs'), { recursive: true }).filter((name) => name.endsWith('.md'));
const pages = ['README.md', ...docs.map((name) => join('docs', name))];

const prose = (page) => readFileSync(join(checkout, page), 'utf8').replace(/^```.*?^```/gms, '');
const linksOf = (page) =>
  [...prose(page).matchAll(/\]\(([^)\s]+)\)/g)].map(([, link]) => link).filter((link) => !/^\w+:/.test(link));

/** As GitHub spells them. */
const anchorsOf = (page) =>
  [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );

function resolves(page, link) {
  const [path, anchor] = link.split('#');
  const target = path ? join(dirname(page), path) : page;
  return existsSync(join(checkout, target)) && (anchor === undefined || anchorsOf(target).includes(anchor));
}

test('every relative link and anchor resolves', () => {
  const broken = (page) => linksOf(page).flatMap((link) => (resolves(page, link) ? [] : [`${page}: ${link}`]));
  assert.deepEqual(pages.flatMap(broken), []);
});

test('a missing file or heading would be noticed', () => {
  const links = ['docs/limits.md#sizing', 'docs/limits.md#no-such-heading', 'docs/no-such-page.md'];
  assert.deepEqual(
    links.map((link) => resolves('README.md', link)),
    [true, false, false],
  );
});

test('the README links to every page', () => {
  const linked = linksOf('README.md');
  assert.deepEqual(
    pages.filter((page) => !linked.includes(page)),
    ['README.md'],
  );
});
