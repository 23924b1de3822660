//! The certificates of the TLS listeners: loads them, follows their files, and reads clients' names.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mq_client::tls::{authorities, provider, read_certificates, read_key};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::blocking::blocking;
use crate::{Error, Protocol};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// An expiry is logged this long before, or in the last quarter of a shorter life.
const NOTICE: Duration = Duration::from_hours(14 * 24);
const WARNING_INTERVAL: Duration = Duration::from_hours(1);

/// What the TLS listeners present, as PEM files. Both may be the same file.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The broker's certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// Its private key, not encrypted.
    pub key: PathBuf,
    /// Set if clients of AMQP and of the native protocol are asked for certificates.
    pub clients: Option<ClientCertificates>,
}

/// Which certificates of clients are trusted.
#[derive(Clone, Debug)]
pub struct ClientCertificates {
    /// A PEM file of authorities, and of any revocation lists.
    pub authorities: PathBuf,
    /// A client may also come without one.
    pub are_optional: bool,
    /// What in a certificate names its user.
    pub login_name: LoginName,
}

/// A part of a certificate.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LoginName {
    /// The whole subject, as in `CN=ann,O=shop`
    DistinguishedName,
    /// The subject's `CN`
    CommonName,
    /// The first alternative name that is a host, an e-mail address or a URI
    SubjectAlternativeName,
}

pub(crate) struct Certificates {
    tls: Tls,
    loaded: Mutex<Loaded>,
    reload: Notify,
}

#[derive(Clone)]
struct Loaded {
    /// Browsers and scripts are asked for no certificate.
    for_http: TlsAcceptor,
    for_others: TlsAcceptor,
    /// The validity of the certificate in the chain that expires first.
    issued: SystemTime,
    expires: SystemTime,
}

fn unusable(setting: &str, path: &Path, problem: impl Display) -> Error {
    Error::Config(format!(
        "cannot use {setting} {}: {problem}",
        path.display()
    ))
}

impl Tls {
    fn load(&self) -> Result<Loaded, Error> {
        let bad_certificate =
            |problem: &dyn Display| unusable("tls-cert", &self.certificate, problem);
        let bad_key = |problem: &dyn Display| unusable("tls-key", &self.key, problem);
        let chain =
            read_certificates(&self.certificate).map_err(|problem| bad_certificate(&problem))?;
        let key = read_key(&self.key).map_err(|problem| bad_key(&problem))?;
        let acceptor = |verifier| {
            let config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .and_then(|builder| {
                    builder
                        .with_client_cert_verifier(verifier)
                        .with_single_cert(chain.clone(), key.clone_key())
                });
            match config {
                Ok(config) => Ok(Arc::new(config).into()),
                Err(rustls::Error::InconsistentKeys(_)) => Err(bad_key(&format_args!(
                    "it is not the key of the first certificate in {}",
                    self.certificate.display()
                ))),
                Err(error @ rustls::Error::InvalidCertificate(_)) => Err(bad_certificate(&error)),
                Err(error) => Err(bad_key(&error)),
            }
        };
        let verifier = self.clients.as_ref().map(|clients| {
            clients
                .verifier()
                .map_err(|problem| unusable("tls-client-ca", &clients.authorities, problem))
        });
        let for_http = acceptor(WebPkiClientVerifier::no_client_auth())?;
        let for_others = acceptor(verifier.unwrap_or(Ok(WebPkiClientVerifier::no_client_auth()))?)?;
        let parsed = chain
            .iter()
            .filter_map(|one| Certificate::from_der(one).ok());
        let validities = parsed.map(|one| {
            let validity = one.tbs_certificate().validity();
            (
                validity.not_after.to_system_time(),
                validity.not_before.to_system_time(),
            )
        });
        let (expires, issued) = validities
            .min()
            .ok_or_else(|| bad_certificate(&"it is not valid X.509"))?;
        Ok(Loaded {
            for_http,
            for_others,
            issued,
            expires,
        })
    }

    /// A renewal may swap a symbolic link, or keep a file's time, so only the contents tell.
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let authorities = self.clients.as_ref().map(|clients| &clients.authorities);
        let paths = [&self.certificate, &self.key]
            .into_iter()
            .chain(authorities);
        paths.map(|path| std::fs::read(path).ok()).collect()
    }
}

impl ClientCertificates {
    fn verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, Box<dyn std::error::Error>> {
        let mut roots = RootCertStore::empty();
        read_certificates(&self.authorities)?
            .into_iter()
            .try_for_each(|one| roots.add(one))?;
        let revoked: Result<Vec<_>, _> =
            CertificateRevocationListDer::pem_file_iter(&self.authorities)?.collect();
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
            .with_crls(revoked?)
            .allow_unknown_revocation_status();
        Ok(if self.are_optional {
            builder.allow_unauthenticated()
        } else {
            builder
        }
        .build()?)
    }
}

impl Certificates {
    /// It blocks.
    pub(crate) fn load(tls: &Tls) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            loaded: Mutex::new(tls.load()?),
            tls: tls.clone(),
            reload: Notify::new(),
        }))
    }

    pub(crate) fn acceptor(&self, protocol: Protocol) -> TlsAcceptor {
        let loaded = self.loaded.lock();
        if protocol.is_http() {
            &loaded.for_http
        } else {
            &loaded.for_others
        }
        .clone()
    }

    pub(crate) fn expires(&self) -> SystemTime {
        self.loaded.lock().expires
    }

    /// The user whom a client's verified certificate names.
    pub(crate) fn login_name(&self, certificate: &CertificateDer<'_>) -> Option<Arc<str>> {
        let certificate = Certificate::from_der(certificate).ok()?;
        let fields = certificate.tbs_certificate();
        let name = match self.tls.clients.as_ref()?.login_name {
            LoginName::DistinguishedName => fields.subject().to_string(),
            LoginName::CommonName => fields.subject().common_name().ok()??.into(),
            LoginName::SubjectAlternativeName => {
                let (_, SubjectAltName(names)) = fields.get_extension().ok()??;
                names.iter().find_map(|name| match name {
                    GeneralName::DnsName(text)
                    | GeneralName::Rfc822Name(text)
                    | GeneralName::UniformResourceIdentifier(text) => Some(text.to_string()),
                    _ => None,
                })?
            }
        };
        Some(name.into())
    }

    pub(crate) fn request_reload(&self) {
        self.reload.notify_one();
    }

    /// Loads the files again when they change or that is requested, and warns of an expiry. Connections
    /// that are open stay as they are.
    pub(crate) async fn follow(self: Arc<Self>) -> Infallible {
        let (mut known, mut warned, mut is_requested) = (None, None, false);
        loop {
            let this = self.clone();
            let contents = blocking(move || this.tls.contents()).await;
            let earlier = known.replace(contents);
            if is_requested || earlier != known {
                let this = self.clone();
                match blocking(move || this.tls.load()).await {
                    Ok(loaded) => {
                        let expires = humantime::format_rfc3339_seconds(loaded.expires);
                        (*self.loaded.lock(), warned) = (loaded, None);
                        let verb = if earlier.is_some() {
                            "reloaded"
                        } else {
                            "loaded"
                        };
                        tracing::info!(%expires, "{verb} the certificate");
                    }
                    Err(error) => tracing::warn!(
                        reason = error.to_string(),
                        "keeping the certificate that is in use"
                    ),
                }
            }
            if warned.is_none_or(|at: Instant| at.elapsed() > WARNING_INTERVAL) && self.warn() {
                warned = Some(Instant::now());
            }
            is_requested = timeout(POLL_INTERVAL, self.reload.notified()).await.is_ok();
        }
    }

    /// Returns whether there was a reason to.
    fn warn(&self) -> bool {
        let Loaded {
            issued, expires, ..
        } = *self.loaded.lock();
        let notice = NOTICE.min(expires.duration_since(issued).unwrap_or_default() / 4);
        let message = match expires.duration_since(SystemTime::now()) {
            Ok(left) if left > notice => return false,
            Ok(_) => "the certificate expires soon",
            Err(_) => "the certificate has expired",
        };
        tracing::warn!(expires = %humantime::format_rfc3339_seconds(expires), "{message}");
        true
    }
}

/// For requests over HTTPS. It trusts the authorities in `ca_file`, or else the system's.
#[doc(hidden)]
pub fn client_config(ca_file: Option<&Path>) -> io::Result<ureq::tls::TlsConfig> {
    let authorities = authorities(ca_file)?;
    let roots = authorities
        .iter()
        .map(|one| ureq::tls::Certificate::from_der(one).to_owned());
    let config = ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(provider());
    Ok(config.root_certs(roots.into()).build())
}
