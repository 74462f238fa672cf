// Preloaded into server-everything, which would listen on every interface and not say which port it was given.

import { Server } from 'node:net';

const { listen } = Server.prototype;

Server.prototype.listen = function (port, onListening) {
  this.once('listening', () => console.log(`Listening on port ${this.address().port}`));
  return listen.call(this, Number(port), '127.0.0.1', onListening);
};
