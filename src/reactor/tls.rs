//! TLS over a non-blocking handle, for the listener and towards remotes.

use super::os::{Handle, Os};
use crate::base::budget::{Budget, Charge, Pool};
use crate::base::outbox::Outbox;
use crate::config::model::Config;
use crate::config::read_text;
use crate::limits;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection,
};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct TlsSettings {
    server: Option<Arc<ServerConfig>>,
    /// Made at the start if a remote is known to need it, and otherwise on first use.
    client: Option<Arc<ClientConfig>>,
    ca_files: Vec<PathBuf>,
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is small and builds static")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("{} holds no valid PEM certificate", path.display()))
}

fn server_config(chain: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    let key = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes())
        .map_err(|_| format!("{} holds no unencrypted PEM private key", key.display()))?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let chain = certificates(chain)?;
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| format!("--tlsKey is not a usable key for --tlsCert: {error}"))?;
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok(config.into())
}

fn client_config(ca_files: &[PathBuf]) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    for path in ca_files {
        roots.add_parsable_certificates(certificates(path)?);
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth().into())
}

impl TlsSettings {
    pub fn new(config: &Config) -> Result<Self, String> {
        Ok(Self {
            server: config.http.tls.as_ref().map(|(chain, key)| server_config(chain, key)).transpose()?,
            client: config.has_tls_remote().then(|| client_config(&config.ca_files)).transpose()?,
            ca_files: config.ca_files.clone(),
        })
    }

    /// `None` if the listener is plain.
    pub fn accept(&self, budget: &Budget) -> Option<io::Result<Box<Tls>>> {
        // The listener has seen to it that there is room.
        let mut charge = budget.nothing(Pool::Record);
        let config = self.server.clone()?;
        charge.set(limits::TLS_BYTES);
        Some(Tls::new(ServerConnection::new(config).map(Connection::from), charge))
    }

    pub fn connect(&mut self, host: &str, budget: &Budget) -> io::Result<Box<Tls>> {
        let charge = budget
            .record(limits::TLS_BYTES)
            .ok_or_else(|| io::Error::other("there is no memory for TLS (--maxMemory)"))?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let config = match &self.client {
            Some(config) => config,
            None => self.client.insert(client_config(&self.ca_files).map_err(io::Error::other)?),
        };
        Tls::new(ClientConnection::new(config.clone(), name).map(Connection::from), charge)
    }
}

pub struct Tls {
    connection: Connection,
    _charge: Charge,
}

struct Wire<'a, O>(&'a mut O, Handle);

impl<O: Os> Read for Wire<'_, O> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(self.1, buffer)
    }
}

impl<O: Os> Write for Wire<'_, O> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.0.write(self.1, slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn describe(error: &rustls::Error) -> String {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer) => {
            "its certificate has an unknown issuer; trust its CA with --caFile".into()
        }
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "its certificate has expired".into(),
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "its certificate is not valid for this host name".into()
        }
        rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "it does not speak TLS; try http://".into()
        }
        other if other.to_string().contains("CaUsedAsEndEntity") => {
            "its certificate is a CA's; make one with basicConstraints=CA:FALSE".into()
        }
        other => format!("TLS: {other}"),
    }
}

impl Tls {
    fn new(connection: Result<Connection, rustls::Error>, charge: Charge) -> io::Result<Box<Self>> {
        let mut connection = connection.map_err(io::Error::other)?;
        connection.set_buffer_limit(Some(16 * limits::KIB));
        Ok(Box::new(Self { connection, _charge: charge }))
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    pub fn wants_write(&self) -> bool {
        self.connection.wants_write()
    }

    pub fn say_goodbye(&mut self) {
        self.connection.send_close_notify();
    }

    pub fn read(&mut self, os: &mut impl Os, handle: Handle, buffer: &mut [u8]) -> io::Result<usize> {
        // Records without data could otherwise keep this loop, and the gateway, to themselves.
        for _ in 0..256 {
            match self.connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Many peers just close. HTTP's own framing shows whether a message was cut.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                outcome => return outcome,
            }
            self.connection.read_tls(&mut Wire(os, handle))?;
            if let Err(error) = self.connection.process_new_packets() {
                self.connection.write_tls(&mut Wire(os, handle)).ok();
                return Err(io::Error::other(describe(&error)));
            }
        }
        Err(io::Error::other("TLS: too many records without data"))
    }

    pub fn write(&mut self, os: &mut impl Os, handle: Handle, outbox: &mut Outbox) -> io::Result<usize> {
        if !self.connection.wants_write() && !self.connection.is_handshaking() && !outbox.is_empty() {
            outbox.write_with(|slices| self.connection.writer().write_vectored(slices))?;
        }
        self.connection.write_tls(&mut Wire(os, handle))
    }
}
