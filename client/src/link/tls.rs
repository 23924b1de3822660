//! Wraps a socket in TLS, and verifies the broker's certificate.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

/// The authorities are read for each socket, so that a reconnect sees a renewed file.
pub(super) async fn secure(
    socket: TcpStream,
    host: &str,
    ca_file: Option<&Path>,
) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let ca_file = ca_file.map(Path::to_owned);
    let roots = tokio::task::spawn_blocking(|| match ca_file {
        Some(path) => file_roots(&path).map_err(|cause| {
            io::Error::other(format!(
                "cannot use the CA file {}: {cause}",
                path.display()
            ))
        }),
        None => system_roots(),
    });
    // The provider is named, because a program that links two has no default.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is simple to build"
    )]
    let provider = crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots.await??)
        .with_no_client_auth();
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, socket);
    handshake
        .await
        .map_err(|cause| io::Error::new(cause.kind(), format!("the TLS handshake failed: {cause}")))
}

fn file_roots(path: &Path) -> Result<RootCertStore, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&std::fs::read(path)?) {
        roots.add(certificate?)?;
    }
    match roots.is_empty() {
        true => Err("it holds no PEM certificate".into()),
        false => Ok(roots),
    }
}

/// A system's store often has a few unusable entries, which are no reason to distrust the others.
fn system_roots() -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    match roots.is_empty() {
        true => Err(io::Error::other(
            "the system trusts no certificate authority; name one with ?ca_file=PATH",
        )),
        false => Ok(roots),
    }
}
