//! The keys that are derived from the cluster's secret.
//!
//! Argon2id turns the secret into one Ed25519 key, which every node has. Links are TLS 1.3 with raw
//! public keys (RFC 7250), and both ends accept only that key. Anyone who connects learns the public
//! key, and could test guesses against it, which is why the derivation is a slow one.

use std::sync::Arc;

use argon2::Argon2;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms, ring};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme, version,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const SALT: &[u8] = b"mq cluster keys, version 1";

/// What precedes the seed in a PKCS #8 document of an Ed25519 key (RFC 8410, section 7).
const PKCS8_PREFIX: [u8; 16] = [
    0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20,
];

#[derive(Clone)]
pub(crate) struct Keys {
    pub(super) acceptor: TlsAcceptor,
    pub(super) connector: TlsConnector,
    login_key: [u8; 16],
}

impl Keys {
    pub(crate) fn derive(secret: &str) -> Self {
        let mut keys = [0; 48];
        let derived = Argon2::default().hash_password_into(secret.as_bytes(), SALT, &mut keys);
        derived.expect("the lengths suit Argon2");
        let (seed, login_key) = keys.split_last_chunk().expect("48 bytes hold 16");
        Self::new(seed, *login_key).expect("any 32 bytes are an Ed25519 key")
    }

    /// Keys the digests of verified logins, so that nodes can share those.
    pub(crate) fn login_key(&self) -> [u8; 16] {
        self.login_key
    }

    fn new(seed: &[u8], login_key: [u8; 16]) -> Result<Self, Error> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but needs only a C compiler"
        )]
        let mut provider = ring::default_provider();
        provider.cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
        // Each relayed client costs a handshake, and this is the fastest group.
        provider.kx_groups = vec![ring::kx_group::X25519];
        let document = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX, seed].concat());
        let key = provider.key_provider.load_private_key(document.into())?;
        let public = CertificateDer::from(
            key.public_key()
                .ok_or(Error::NoCertificatesPresented)?
                .to_vec(),
        );
        let key = Arc::new(CertifiedKey::new(vec![public.clone()], key));
        let verifier = Arc::new(SameKey {
            public,
            algorithms: provider.signature_verification_algorithms,
        });
        let provider = Arc::new(provider);
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(
                key.clone(),
            )));
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key)));
        client.resumption = Resumption::disabled();
        Ok(Self {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            login_key,
        })
    }
}

/// Accepts a peer that proves that it has this node's own key.
#[derive(Debug)]
struct SameKey {
    public: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, key: &CertificateDer<'_>) -> Result<(), Error> {
        (*key == self.public)
            .then_some(())
            .ok_or(CertificateError::UnknownIssuer.into())
    }
}

/// The methods that the verifiers of both ends have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = self.public[..].into();
            crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    verify_signatures!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for SameKey {
    verify_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }
}
