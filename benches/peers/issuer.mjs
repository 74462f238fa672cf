// An OAuth provider that publishes one RSA key, and gives a JWT to whoever asks for /token.
//   node issuer.mjs PORT AUDIENCE
import { generateKeyPairSync, randomUUID, sign } from 'node:crypto';
import { createServer } from 'node:http';

const [port, aud] = process.argv.slice(2);
const iss = `http://127.0.0.1:${port}`;
const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
const [kid, sub, azp, jti] = Array.from({ length: 4 }, () => randomUUID());
const iat = Math.floor(Date.now() / 1000);
const signed = [
  { alg: 'RS256', typ: 'at+jwt', kid },
  { iss, aud, sub, azp, jti, iat, exp: iat + 3600, scope: 'openid tools' },
]
  .map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'))
  .join('.');

const pages = {
  '/.well-known/oauth-authorization-server': JSON.stringify({ issuer: iss, jwks_uri: `${iss}/keys` }),
  '/keys': JSON.stringify({ keys: [{ ...publicKey.export({ format: 'jwk' }), kid }] }),
  '/token': `${signed}.${sign('sha256', Buffer.from(signed), privateKey).toString('base64url')}`,
};
createServer((request, response) => response.end(pages[request.url])).listen(port, '127.0.0.1');
