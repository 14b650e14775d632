//! Which servers a client believes.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore,
    SignatureScheme,
};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::tls::{self, Tunnel};

/// Opens tunnels to servers that some certificates vouch for.
pub(crate) struct Trust(Arc<ClientConfig>);

impl Trust {
    pub fn in_certificates(pem: &[u8]) -> Result<Self> {
        let (own, mut roots) = (tls::certificates(pem)?, RootCertStore::empty());
        roots.add_parsable_certificates(own.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), tls::provider());
        let chains =
            chains.build().map_err(|_| Error::bad_input("no certificate in it is usable"))?;
        let mut config = ClientConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(|error| Error::new(ErrorKind::Failed, error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, own }))
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(config)))
    }

    /// A tunnel to the server at `address`, which is `host:port`.
    pub fn tunnel(&self, address: &str) -> Result<Tunnel> {
        let host =
            address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            Error::bad_input(format!("{host:?} is no name that a certificate can have"))
        })?;
        let client = ClientConnection::new(self.0.clone(), name);
        client.map(Tunnel::new).map_err(|error| Error::new(ErrorKind::Failed, error.to_string()))
    }
}

/// Says why a handshake has failed, if that is what `error` is. Trying again would not help.
pub(super) fn refusal(error: &io::Error) -> Option<Error> {
    let message = match error.get_ref()?.downcast_ref::<rustls::Error>()? {
        rustls::Error::InvalidMessage(_) => {
            "the server does not use TLS; leave --tls-ca out, or start it with --tls-cert"
                .to_owned()
        }
        rustls::Error::InvalidCertificate(why)
            if is_authority(why)
                || matches!(
                    why,
                    CertificateError::UnknownIssuer | CertificateError::BadSignature
                ) =>
        {
            "nothing in --tls-ca vouches for the server's certificate".to_owned()
        }
        other => format!("TLS has failed: {other}"),
    };
    Some(Error::new(ErrorKind::Failed, message))
}

/// Whether a certificate's only fault so far is that it calls itself an authority. Its dates come first.
fn is_authority(why: &CertificateError) -> bool {
    let CertificateError::Other(other) = why else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

/// The usual checks, and also a server that shows the very certificate that is trusted.
/// `openssl req -x509` makes such a one an authority, which no chain may end in.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(shown, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(why))
                if is_authority(&why) && self.own.contains(shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
