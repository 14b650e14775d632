//! The server's certificate and key, which are read again whenever their files change.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::tls;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const FILE_BYTES: u64 = 1 << 20;

/// The server's side of TLS. Dropping it ends the watch on the files.
pub(crate) struct Certificate {
    pub config: Arc<ServerConfig>,
    /// The same, for peers that may have nothing newer than TLS 1.2.
    pub lenient: Arc<ServerConfig>,
    _watching: mpsc::Sender<()>,
}

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

struct Files {
    chain: PathBuf,
    key: PathBuf,
}

/// What the two files hold.
type Contents = Result<[Vec<u8>; 2]>;

impl Certificate {
    pub fn watch(chain: &Path, key: &Path) -> Result<Self> {
        let files = Files { chain: chain.to_owned(), key: key.to_owned() };
        let first = files.read();
        let current = Arc::new(Current(RwLock::new(files.parse(&first)?)));
        let config = configure(&[&TLS13], current.clone())?;
        let lenient = configure(&[&TLS13, &TLS12], current.clone())?;
        let (watching, ended) = mpsc::channel();
        let run = move || files.follow(first, &current, &ended);
        let thread = std::thread::Builder::new().name("certificate".to_owned()).spawn(run);
        thread.map_err(|error| Error::io("start a thread", &error))?;
        Ok(Self { config, lenient, _watching: watching })
    }
}

fn configure(
    versions: &[&'static SupportedProtocolVersion],
    current: Arc<Current>,
) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(versions)
        .map_err(|error| Error::new(ErrorKind::Failed, error.to_string()))?
        .with_no_client_auth()
        .with_cert_resolver(current);
    // A resumed session would outlive the certificate that it began under.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Arc::new(config))
}

impl Files {
    fn follow(&self, mut last: Contents, current: &Current, ended: &mpsc::Receiver<()>) {
        while ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            let contents = self.read();
            if contents == last {
                continue;
            }
            match self.parse(&contents) {
                Ok(new) => {
                    *current.0.write().unwrap_or_else(PoisonError::into_inner) = new;
                    tracing::info!(file = %self.chain.display(), "took up a new certificate");
                }
                // Perhaps only one of the two has been replaced so far.
                Err(error) => tracing::warn!(reason = error.message(), "kept the old certificate"),
            }
            last = contents;
        }
    }

    fn read(&self) -> Contents {
        Ok([read_pem("--tls-cert", &self.chain)?, read_pem("--tls-key", &self.key)?])
    }

    fn parse(&self, contents: &Contents) -> Result<Arc<CertifiedKey>> {
        let [chain, key] = contents.as_ref().map_err(Error::clone)?;
        let in_chain = |error: Error| error.at(format_args!("--tls-cert {}", self.chain.display()));
        let in_key = |error: Error| error.at(format_args!("--tls-key {}", self.key.display()));
        let (chain, key) =
            (tls::certificates(chain).map_err(in_chain)?, private_key(key).map_err(in_key)?);
        let pair = CertifiedKey::from_der(chain, key, &tls::provider());
        pair.map(Arc::new).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => in_key(Error::bad_input(format!(
                "it is not the key of the first certificate in {}",
                self.chain.display()
            ))),
            rustls::Error::InvalidCertificate(why) => in_chain(Error::bad_input(format!(
                "it is no certificate of X.509 version 3: {why}"
            ))),
            _ => in_key(Error::bad_input("use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")),
        })
    }
}

/// The file at `path`, which `flag` has named.
pub(crate) fn read_pem(flag: &str, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|it| it.take(FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 <= FILE_BYTES => Ok(bytes),
        Ok(_) => Err(Error::bad_input("it is over 1 MiB, which no PEM file of this kind is")),
        Err(error) => Err(Error::bad_input(format!("cannot read it: {error}"))),
    }
    .map_err(|error| error.at(format_args!("{flag} {}", path.display())))
}

/// The parser's own errors are not passed on, since they may quote the key.
pub(crate) fn private_key(file: &[u8]) -> Result<PrivateKeyDer<'static>> {
    let pem = tls::plain_pem(file)?;
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        Error::bad_input(match String::from_utf8_lossy(&pem).contains("ENCRYPTED") {
            true => "it is encrypted; take its passphrase off with `openssl pkey`",
            false => "it has no whole private key in PEM (BEGIN PRIVATE KEY)",
        })
    })
}
