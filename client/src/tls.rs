//! Wraps a socket in TLS, and verifies the broker's certificate.
//!
//! It is public so that mq's own tools trust the same authorities, and is no part of the stable interface.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::Options;

/// Wraps a socket in TLS. The files are read each time, so that a reconnect sees renewed ones.
pub(crate) async fn secure(
    socket: TcpStream,
    host: &str,
    options: &Options,
) -> io::Result<TlsStream<TcpStream>> {
    let host = host.to_owned();
    let (ca_file, own) = (options.ca_file.clone(), options.certificate.clone());
    let tls = tokio::task::spawn_blocking(move || {
        let own = own
            .as_ref()
            .map(|(certificate, key)| (&**certificate, &**key));
        Tls::with_certificate(&host, ca_file.as_deref(), own)
    });
    tls.await??.secure(socket).await
}

/// Secures sockets to one host.
#[derive(Clone, Debug)]
pub struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    /// Makes a connector for `host`. Blocks while it reads the [`authorities`].
    pub fn new(host: &str, ca_file: Option<&Path>) -> io::Result<Self> {
        Self::with_certificate(host, ca_file, None)
    }

    /// The same, for a client that may have a certificate and its key.
    pub fn with_certificate(
        host: &str,
        ca_file: Option<&Path>,
        own: Option<(&Path, &Path)>,
    ) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        // A system's store often has a few unusable entries, which are no reason to distrust the others.
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities(ca_file)?);
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots);
        let mut config = match own {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let chain = read_certificates(certificate)
                    .map_err(unusable("the certificate", certificate))?;
                let config =
                    read_key(key).and_then(|key| Ok(builder.with_client_auth_cert(chain, key)?));
                config.map_err(unusable("the key", key))?
            }
        };
        // Each socket acts as an independent client, so sessions are not resumed.
        config.resumption = Resumption::disabled();
        let config = Arc::new(config);
        Ok(Self { config, name })
    }

    /// Runs the handshake.
    pub async fn secure(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let handshake = TlsConnector::from(self.config.clone()).connect(self.name.clone(), socket);
        handshake.await.map_err(|cause| {
            io::Error::new(cause.kind(), format!("the TLS handshake failed: {cause}"))
        })
    }
}

/// The cryptography provider. It is chosen explicitly, because rustls has no default in a program
/// that links two providers.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is simple to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// The certificates in `ca_file`, or else those that the system trusts.
pub fn authorities(ca_file: Option<&Path>) -> io::Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else {
        let system = rustls_native_certs::load_native_certs().certs;
        if system.is_empty() {
            let reason = "the system trusts no certificate authority; name a CA file";
            return Err(io::Error::other(reason));
        }
        return Ok(system);
    };
    let checked = read_certificates(path).and_then(|found| {
        found
            .iter()
            .try_for_each(|one| RootCertStore::empty().add(one.clone()))?;
        Ok(found)
    });
    checked.map_err(unusable("the CA file", path))
}

type Problem = Box<dyn std::error::Error>;

fn unusable(what: &str, path: &Path) -> impl FnOnce(Problem) -> io::Error {
    move |cause| io::Error::other(format!("cannot use {what} {}: {cause}", path.display()))
}

/// Without a byte-order mark, which would hide the first section.
fn read(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into())
}

/// The certificates in a PEM file, which must hold one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect::<Result<_, _>>()?;
    if found.is_empty() {
        return Err("it holds no PEM certificate".into());
    }
    Ok(found)
}

/// The private key in a PEM file. No error quotes the file.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Problem> {
    let text = read(path)?;
    let problem = match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        _ if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") => {
            "it is encrypted; decrypt it with `openssl pkey`"
        }
        Ok(key)
            if provider()
                .key_provider
                .load_private_key(key.clone_key())
                .is_ok() =>
        {
            return Ok(key);
        }
        Ok(_) => {
            "it is not of a kind that works here: RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"
        }
        Err(pem::Error::NoItemsFound) => "it holds no private key in PEM form",
        Err(_) => "its PEM form is damaged",
    };
    Err(problem.into())
}
