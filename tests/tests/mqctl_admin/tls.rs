//! The API over HTTPS.

use std::fs;
use std::sync::Arc;

use mq_tests::Broker;
use tempfile::NamedTempFile;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::operator::start;

/// Puts TLS in front of the API. Returns its URL, and a file with its certificate.
async fn terminate_tls(api: String) -> (String, NamedTempFile) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let ca_file = NamedTempFile::new().unwrap();
    fs::write(&ca_file, own.cert.pem()).unwrap();
    #[allow(deprecated, reason = "it is the provider that mqctl uses")]
    let provider = crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind(Broker::ANY_PORT).await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut client) = acceptor.accept(socket).await {
                let mut broker = TcpStream::connect(&api).await.unwrap();
                let _ = tokio::io::copy_bidirectional(&mut client, &mut broker).await;
            }
        }
    });
    (url, ca_file)
}

#[tokio::test]
async fn a_certificate_is_trusted_only_through_the_ca_file() {
    let (_broker, admin) = start();
    let (url, ca_file) = terminate_tls(admin.api.clone()).await;
    let (health, ca_file) = (format!("health --api {url}"), ca_file.path().display());
    admin.assert_fails(&health, "UnknownIssuer").await;
    assert_eq!(
        admin.run(&format!("{health} --ca-file {ca_file}")).await,
        "ok\n"
    );
}
