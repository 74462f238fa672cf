import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

const DAY_MS = 86_400_000;
const NEW_KEY = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:prime256v1', '-nodes'];

// `openssl ca` is the one command that takes a validity period in the past.
const CONFIG = `
[ca]
default_ca = authority
[authority]
database = index.txt
new_certs_dir = .
rand_serial = yes
default_md = sha256
unique_subject = no
copy_extensions = copy
policy = policy
[policy]
commonName = supplied
[req]
distinguished_name = policy
`;

const daysFromNow = (days) => new Date(Date.now() + days * DAY_MS).toISOString().replace(/[-:T]|\.\d+/g, '');

/** A private certificate authority that lasts as long as the test. */
export function createAuthority(scope) {
  const cwd = scope.temporaryDirectory();
  const openssl = (command, ...args) =>
    execFileSync('openssl', [command, '-config', 'config', ...args.flat()], { cwd, stdio: 'pipe' });
  writeFileSync(join(cwd, 'config'), CONFIG);
  writeFileSync(join(cwd, 'index.txt'), '');
  openssl(
    'req',
    '-x509',
    NEW_KEY,
    ['-subj', '/CN=Test CA'],
    ['-addext', 'basicConstraints=critical,CA:TRUE'],
    ['-keyout', 'ca.key'],
    ['-out', 'ca.pem'],
  );

  let issued = 0;
  function issue({ names = 'DNS:localhost,IP:127.0.0.1', daysLeft = 1 } = {}) {
    issued += 1;
    const [certificate, key] = [join(cwd, `${issued}.pem`), join(cwd, `${issued}.key`)];
    openssl(
      'req',
      NEW_KEY,
      ['-subj', '/CN=Test server'],
      ['-addext', `subjectAltName=${names}`],
      ['-keyout', key],
      ['-out', 'request'],
    );
    const validity = ['-startdate', daysFromNow(-7), '-enddate', daysFromNow(daysLeft)];
    openssl(
      'ca',
      '-batch',
      '-notext',
      validity,
      ['-cert', 'ca.pem'],
      ['-keyfile', 'ca.key'],
      ['-in', 'request'],
      ['-out', certificate],
    );
    return { certificate, key };
  }
  return { caFile: join(cwd, 'ca.pem'), issue };
}
