//! Who may connect. Everything here is derived from the job's secret.
//!
//! All ranks hold one Ed25519 key pair, and both sides of a handshake pin its public half as a raw
//! public key (RFC 7250). Before that, a QUIC caller shows a ticket in its first connection ID, so
//! that a stranger costs neither memory nor a signature.

use std::sync::Arc;

use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{ConnectionId, ConnectionIdGenerator, RandomConnectionIdGenerator};
use ring::hmac;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::ring::{cipher_suite, kx_group, sign};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};

use crate::config::Secret;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::VERSION;

/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410, section 7).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub(super) const OF_ANOTHER_JOB: &str = "belongs to another job: its secret is not ours";

pub(super) fn of_another_version() -> String {
    format!("runs another version of unisono: this one speaks wire version {VERSION}")
}

pub(super) struct Credentials {
    pub tls_client: Arc<rustls::ClientConfig>,
    pub tls_server: Arc<rustls::ServerConfig>,
    pub client: Arc<QuicClientConfig>,
    pub server: Arc<QuicServerConfig>,
    pub tickets: Tickets,
}

impl Credentials {
    pub fn derive(secret: &Secret, version: u32) -> Result<Self> {
        Self::assemble(secret, secret, version)
            .map_err(|error| Error::new(ErrorKind::Startup, format!("cannot set up TLS: {error}")))
    }

    /// Signs with the key of `own`, and expects the key and the tickets of `job`.
    pub fn assemble(
        own: &Secret,
        job: &Secret,
        version: u32,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(CryptoProvider {
            // The fastest suite on any server's CPU, and the one that QUIC needs anyway.
            cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
            // The provider's first choice, P-384, would be most of a handshake's cost.
            kx_groups: vec![kx_group::X25519],
            ..rustls::crypto::ring::default_provider()
        });
        let key = key_pair(own)?;
        let pin = Arc::new(Pin {
            public_key: key_pair(job)?.end_entity_cert()?.clone().into_owned(),
            algorithms: provider.signature_verification_algorithms,
        });
        let protocols = vec![format!("unisono/{version}").into_bytes()];

        let mut client = rustls::ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(pin.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                key.clone(),
            )));
        client.alpn_protocols = protocols.clone();
        client.resumption = Resumption::disabled();

        let mut server = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(pin)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        server.alpn_protocols = protocols;
        server.send_tls13_tickets = 0;

        let (mut tls_client, mut tls_server) = (client.clone(), server.clone());
        (tls_client.enable_secret_extraction, tls_server.enable_secret_extraction) = (true, true);
        Ok(Self {
            tls_client: Arc::new(tls_client),
            tls_server: Arc::new(tls_server),
            client: Arc::new(client.try_into()?),
            server: Arc::new(server.try_into()?),
            tickets: Tickets(hmac::Key::new(hmac::HMAC_SHA256, subkey(job, "ticket").as_ref())),
        })
    }
}

fn subkey(secret: &Secret, purpose: &str) -> hmac::Tag {
    let label = format!("unisono quic {purpose}");
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret.0), label.as_bytes())
}

fn key_pair(secret: &Secret) -> Result<Arc<CertifiedKey>, rustls::Error> {
    let pkcs8 = [PKCS8_PREFIX, subkey(secret, "identity").as_ref()].concat();
    let private = sign::any_eddsa_type(&pkcs8.into())?;
    let public = private.public_key().ok_or(rustls::InconsistentKeys::Unknown)?.to_vec();
    Ok(Arc::new(CertifiedKey::new(vec![public.into()], private)))
}

/// Makes and checks first connection IDs: a random half, and a half that is its keyed hash.
#[derive(Clone)]
pub(super) struct Tickets(hmac::Key);

impl Tickets {
    const HALF: usize = 10;

    pub fn issue(&self) -> ConnectionId {
        self.complete(&RandomConnectionIdGenerator::new(Self::HALF).generate_cid())
    }

    pub fn admits(&self, ticket: &ConnectionId) -> bool {
        ticket.get(..Self::HALF).is_some_and(|nonce| self.complete(nonce) == *ticket)
    }

    fn complete(&self, nonce: &[u8]) -> ConnectionId {
        ConnectionId::new(&[nonce, &hmac::sign(&self.0, nonce).as_ref()[..Self::HALF]].concat())
    }
}

/// Trusts one public key, in either role.
#[derive(Debug)]
struct Pin {
    public_key: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pin {
    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), rustls::Error> {
        let is_pinned = *presented == self.public_key;
        is_pinned.then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            let (key, algorithms) = (self.public_key.as_ref().into(), &self.algorithms);
            rustls::crypto::verify_tls13_signature_with_raw_key(
                message, &key, signature, algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Pin {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
