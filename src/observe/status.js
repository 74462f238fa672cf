// Draws the snapshot. Text from it reaches the page only as text nodes.

/** @typedef {Record<string, any>} Row */

const REFRESH_MS = 2000;
const PATIENCE_MS = 4000;
const SAMPLES = 150;
const COLUMNS = {
  calls: ['server', 'method', 'tool', 'caller', 'state', 'pid', 'ageMs'],
  children: ['pid', 'server', 'ageMs', 'memoryBytes', 'serves'],
  recent: ['agoMs', 'server', 'method', 'tool', 'caller', 'outcome', 'durationMs'],
};

/** @type {Row[]} */
const samples = [];
/** The snippet that was last copied. */
let copied = '';
/** @type {Date | undefined} */
let drawnAt;

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const main = /** @type {HTMLElement} */ (document.querySelector('main'));

/** @param {string} tag @param {string} className @param {(Node | string)[]} content */
function make(tag, className, ...content) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...content);
  return element;
}

/** @param {number} ms */
function time(ms) {
  if (ms < 10e3) return `${ms} ms`;
  if (ms < 120e3) return `${Math.floor(ms / 1e3)} s`;
  return ms < 7200e3 ? `${Math.floor(ms / 60e3)} min` : `${Math.floor(ms / 3600e3)} h`;
}

/** @param {number} bytes */
function size(bytes) {
  if (bytes < 2 ** 20) return `${Math.round(bytes / 1024)} KiB`;
  return bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;
}

/** @param {Row} row @param {string} member */
function cell(row, member) {
  const value = row[member];
  if (value === undefined) return '';
  if (member.endsWith('Ms')) return time(value);
  return member.endsWith('Bytes') || row.isBytes ? size(value) : String(value);
}

/** @param {Row[]} rows @param {string[]} members @param {number} omitted */
function table(rows, members, omitted) {
  if (rows.length === 0) return [make('p', 'soft', 'None.')];
  const titles = members.map((member) => member.replace(/Ms$|Bytes$/, ''));
  /** @param {Row} row */
  const line = (row) =>
    members.map((member, index) => {
      const element = make('td', member === 'outcome' ? row.outcome : '', cell(row, member));
      element.dataset.title = titles[index];
      return element;
    });
  const head = make('thead', '', make('tr', '', ...titles.map((title) => make('th', '', title))));
  const body = make('tbody', '', ...rows.map((row) => make('tr', '', ...line(row))));
  return [make('table', '', head, body), ...(omitted > 0 ? [make('p', 'soft', `And ${omitted} more.`)] : [])];
}

/** @param {string} title @param {number[]} values @param {(value: number) => string} format */
function plot(title, values, format) {
  const [svg, line] = ['svg', 'polyline'].map((tag) => document.createElementNS('http://www.w3.org/2000/svg', tag));
  const peak = Math.max(0, ...values);
  const step = 100 / Math.max(1, values.length - 1);
  line.setAttribute(
    'points',
    values.map((value, index) => `${index * step},${98 - (96 * value) / (peak || 1)}`).join(' '),
  );
  svg.setAttribute('viewBox', '0 0 100 100');
  svg.setAttribute('preserveAspectRatio', 'none');
  svg.append(line);
  const span = time(samples[samples.length - 1].uptimeMs - samples[0].uptimeMs);
  const heading = make('div', 'pair', make('h3', '', title), format(values.at(-1) ?? 0));
  return make('div', 'card', heading, svg, make('small', '', `Peak ${format(peak)} in the last ${span}`));
}

/** @param {Row} totals */
function plots(totals) {
  if (samples.some((earlier) => earlier.uptimeMs >= totals.uptimeMs)) samples.length = 0;
  samples.push(totals);
  samples.splice(0, samples.length - SAMPLES);
  const rates = samples.slice(1).map((now, index) => {
    const before = samples[index];
    return (1000 * Math.max(0, now.calls - before.calls)) / (now.uptimeMs - before.uptimeMs);
  });
  /** @param {string} member */
  const series = (member) => samples.map((sample) => sample[member]);
  return [
    plot('Calls a second', rates, (rate) => rate.toFixed(1)),
    plot("Children's memory", series('childBytes'), size),
    plot("The gateway's buffers", series('bufferBytes'), size),
  ];
}

/** @param {string} name @param {string} mount @param {Row} endpoint */
function snippet(name, mount, { type, path, ownPath, needsToken }) {
  // A proxy may have put a prefix before every path.
  const prefix = location.pathname.replace(/\/$/, '').slice(0, -ownPath.length || undefined);
  const url = (location.origin + prefix + mount + path).replace(/^http/, type === 'ws' ? 'ws' : 'http');
  const entry = { type, url, headers: needsToken ? { Authorization: 'Bearer YOUR_TOKEN' } : undefined };
  const text = JSON.stringify({ mcpServers: { [name]: entry } }, null, 2);
  const copy = make('button', 'copy', copied === text ? 'Copied' : 'Copy');
  return make('details', '', make('summary', '', 'Client snippet'), make('pre', '', text), copy);
}

/** @param {string} key @param {(Node | string)[]} content */
function card(key, ...content) {
  const element = make('div', 'card', ...content);
  element.dataset.key = key;
  return element;
}

/** @param {Row} server @param {Row} endpoint */
function serverCard(server, endpoint) {
  const { name, state, reason, lastFailure, mode, era, children, calls, errors, toolErrors, meanMs, p95Ms } = server;
  const heading = make('div', 'pair', make('h3', '', name), make('span', `state ${state}`, state));
  if (state === 'off') return card(name, heading, make('p', '', reason));
  const latency = meanMs === undefined ? '' : ` · mean ${time(meanMs)}`;
  const tail = p95Ms === undefined ? '' : ` · 95% within ${time(p95Ms)}`;
  const failure = make('div', '');
  if (lastFailure) {
    const when = `${time(lastFailure.agoMs)} ago: `;
    failure.append(make('p', state === 'failing' ? state : 'soft', when, lastFailure.reason));
    if (lastFailure.stderr.length > 0) failure.append(make('pre', '', lastFailure.stderr.join('\n')));
  }
  /** @type {Row[]} */
  const changedTools = server.changedTools ?? [];
  const hidden = changedTools.map((tool) =>
    make('p', 'hanging', `The tool ${tool.name} is hidden. It ${tool.difference}`),
  );
  // Every part is always there, so that none moves when another is filled.
  return card(
    name,
    heading,
    make('p', state === 'hanging' ? state : 'soft', reason ?? ''),
    make('p', 'soft', [mode, era, `${children} running`].filter(Boolean).join(' · ')),
    make('p', '', `calls ${calls} · errors ${errors} · tool errors ${toolErrors}${latency}${tail}`),
    make('p', 'soft', server.runs ? `runs ${server.runs}` : ''),
    failure,
    make('div', '', ...hidden),
    snippet(name, endpoint.isMerged ? `/${encodeURIComponent(name)}` : '', { ...endpoint, ...server.endpoint }),
  );
}

/** @param {Row} group @param {Row} endpoint */
function groupCard({ name, members }, endpoint) {
  const list = make('p', 'soft', `A group of ${members.join(', ')}`);
  return card(name, make('h3', '', name), list, snippet(name, `/${encodeURIComponent(name)}`, endpoint));
}

/** @param {Row} limit */
function limitCard(limit) {
  const meter = Object.assign(make('meter', ''), {
    max: limit.limit,
    value: limit.used,
    high: 0.8 * limit.limit,
    optimum: 0,
  });
  return make(
    'div',
    'card',
    make('div', 'pair', limit.name, make('span', '', `${cell(limit, 'used')} of ${cell(limit, 'limit')}`)),
    meter,
  );
}

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName} ${node instanceof HTMLElement ? node.dataset.key : ''}`;

/**
 * Gives `parent` this content, and changes only what differs, so that focus, a selection and a click under way survive.
 * @param {Node} parent @param {Node[]} content
 */
function update(parent, content) {
  const wanted = new Set(content.map(keyOf));
  for (const old of [...parent.childNodes]) if (!wanted.has(keyOf(old))) old.remove();
  let next = parent.firstChild;
  for (const fresh of content) {
    if (!next || keyOf(next) !== keyOf(fresh)) {
      parent.insertBefore(fresh, next);
      continue;
    }
    if (next instanceof Element && fresh instanceof Element) {
      for (const { name, value } of fresh.attributes)
        if (next.getAttribute(name) !== value) next.setAttribute(name, value);
      update(next, [...fresh.childNodes]);
    } else if (next.nodeValue !== fresh.nodeValue) next.nodeValue = fresh.nodeValue;
    next = next.nextSibling;
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

/** @param {string} text @param {boolean} isTrouble */
function say(text, isTrouble) {
  update(byId('summary'), [new Text(text)]);
  byId('summary').classList.toggle('trouble', isTrouble);
}

/** @param {Row} status */
function draw(status) {
  const { endpoint, uptimeMs, omitted } = status;
  drawnAt = new Date();
  main.hidden = false;
  main.classList.remove('stale');
  say(`Version ${status.version}, up for ${time(uptimeMs)}${status.isDraining ? ', shutting down' : ''}.`, false);
  update(byId('plots'), plots({ ...status.totals, uptimeMs }));
  const cards = status.servers.map((/** @type {Row} */ server) => serverCard(server, endpoint));
  cards.push(...status.groups.map((/** @type {Row} */ group) => groupCard(group, { ...endpoint, ...group.endpoint })));
  if (endpoint.isMerged) cards.push(card('', make('h3', '', 'All servers as one'), snippet('tidegate', '', endpoint)));
  update(byId('servers'), cards);
  update(byId('limits'), status.limits.map(limitCard));
  const selection = getSelection();
  for (const [name, members] of Object.entries(COLUMNS)) {
    // Rows move, so other text would take the place of what is about to be copied.
    const isHeld = selection?.isCollapsed === false && selection.containsNode(byId(name), true);
    byId(`${name}Held`).hidden = !isHeld;
    byId(name).classList.toggle('stale', isHeld);
    if (!isHeld) update(byId(name), table(status[name], members, omitted[name]));
  }
}

/** @param {string} cause */
function showAsOld(cause) {
  say(drawnAt ? `${cause} What is shown is from ${drawnAt.toLocaleString()}.` : cause, true);
  main.classList.add('stale');
  for (const state of main.querySelectorAll('.state')) state.textContent = 'unknown';
}

/** Leaves nothing of the status in the page. @param {string} reason */
function askForToken(reason) {
  sessionStorage.removeItem('token');
  samples.length = 0;
  drawnAt = undefined;
  for (const part of main.querySelectorAll('main > div')) part.replaceChildren();
  main.hidden = true;
  byId('signOut').hidden = true;
  byId('login').hidden = false;
  byId('token').focus();
  say(reason, false);
}

async function refresh() {
  const token = sessionStorage.getItem('token');
  const headers = { Accept: 'application/json', ...(token && { Authorization: `Bearer ${token}` }) };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(location.pathname, { headers, cache: 'no-store', signal }).catch(() => undefined);
  const answer = await response?.json().catch(() => undefined);
  if (token !== sessionStorage.getItem('token')) return;
  if (response?.status === 401)
    return askForToken(token ? 'That token was not accepted.' : 'This gateway needs a token.');
  if (response?.status === 403 && token) return askForToken('That token has no right to see the status.');
  if (!response?.ok || !answer?.servers) return showAsOld(answer?.error?.message ?? 'The gateway does not answer.');
  byId('login').hidden = true;
  byId('signOut').hidden = !token;
  draw(answer);
}

byId('login').addEventListener('submit', (event) => {
  event.preventDefault();
  // A token is printable ASCII, and anything else could not go into a header.
  sessionStorage.setItem('token', byId('token').value.replace(/^\s*bearer\s|[^!-~]/gi, ''));
  byId('token').value = '';
  refresh();
});

byId('signOut').addEventListener('click', () => askForToken('You have signed out.'));

main.addEventListener('click', async ({ target }) => {
  const code = target instanceof Element && target.matches('.copy') && target.previousElementSibling;
  if (!code) return;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // A page on plain HTTP has no clipboard, unless it is on loopback.
    getSelection()?.selectAllChildren(code);
    if (!document.execCommand('copy')) return;
  }
  copied = code.textContent;
  target.textContent = 'Copied';
});

// A browser stops the timers of a tab that is out of sight.
document.addEventListener('visibilitychange', () => {
  if (document.hidden || !drawnAt || Date.now() - drawnAt.getTime() < REFRESH_MS + PATIENCE_MS) return;
  showAsOld('Asking the gateway.');
  refresh();
});

for (;;) {
  if (byId('login').hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
