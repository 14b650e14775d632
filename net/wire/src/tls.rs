//! TLS over a socket that the caller polls, so that glommio and tokio can share it.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::task::{Poll, ready};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{CipherSuite, Connection};
use strandlog_model::{Error, Result};

/// The first byte that a client sends to begin TLS.
pub const HANDSHAKE: u8 = 0x16;
/// What a client without TLS is told by a server that has it.
pub const NEEDED: &str =
    "this server takes only TLS; give the certificate that vouches for it with --tls-ca";
/// The least and the most that one read takes from the socket.
const SMALL_READ: usize = 4 << 10;
const LARGE_READ: usize = 128 << 10;
/// More than a record takes.
const RECORD_BYTES: usize = 17 << 10;

/// What one attempt at a socket gives: its bytes, or `Pending` if it is not ready.
pub type Attempt = Poll<io::Result<usize>>;

/// Turns what a socket that never blocks has said into an [`Attempt`].
pub fn attempt(result: io::Result<usize>) -> Attempt {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

/// The ciphers of both sides, the fastest first.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far sooner")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// The part of a PEM file that a parser should see: without a byte order mark or indentation.
pub fn plain_pem(file: &[u8]) -> Result<Vec<u8>> {
    if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") {
        return Err(Error::bad_input("it is UTF-16; save it as plain PEM text"));
    }
    let text = String::from_utf8_lossy(file).replace('\u{feff}', "");
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect::<String>().into())
}

/// The certificates in a PEM file, of which there must be one.
pub fn certificates(file: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let pem = plain_pem(file)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(Error::bad_input("it has no certificate in PEM (BEGIN CERTIFICATE)")),
        Err(_) => Err(Error::bad_input("its PEM is cut short or malformed")),
    }
}

/// One side of a TLS connection.
pub struct Tunnel {
    tls: Connection,
    /// What came from the socket, of which `unread` has not been opened.
    incoming: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// What is sealed, of which `written` bytes have gone.
    outgoing: Vec<u8>,
    written: usize,
}

impl Tunnel {
    /// Wraps a client's or a server's connection. Reads and flushes drive its handshake.
    pub fn new(tls: impl Into<Connection>) -> Self {
        let (incoming, outgoing) = Default::default();
        Self { tls: tls.into(), incoming, unread: 0..0, outgoing, written: 0 }
    }

    /// Whether the handshake is still under way.
    pub fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    /// Fills some of `plain`, and reads from `socket` only while it has nothing to give.
    pub fn poll_read(
        &mut self,
        plain: &mut [u8],
        mut socket: impl FnMut(&mut [u8]) -> Attempt,
    ) -> Attempt {
        let mut len = 0;
        loop {
            match self.tls.reader().read(&mut plain[len..]) {
                Ok(more) if more == 0 || len + more == plain.len() => {
                    return Poll::Ready(Ok(len + more));
                }
                Ok(more) => len += more,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
            if self.unread.is_empty() {
                if len > 0 {
                    return Poll::Ready(Ok(len));
                }
                self.make_room(plain.len());
                self.unread = 0..ready!(socket(&mut self.incoming))?;
                if self.unread.is_empty() {
                    return Poll::Ready(Ok(0));
                }
            }
            self.unread.start += self.tls.read_tls(&mut &self.incoming[self.unread.clone()])?;
            let opened = self.tls.process_new_packets();
            opened.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        }
    }

    /// Follows the caller's buffer, so that a busy connection can fill that and an idle one is small.
    fn make_room(&mut self, wanted: usize) {
        if wanted <= SMALL_READ {
            self.incoming.resize(SMALL_READ, 0);
            self.incoming.shrink_to_fit();
        } else if self.incoming.len() < (wanted + RECORD_BYTES).min(LARGE_READ) {
            self.incoming = vec![0; (wanted + RECORD_BYTES).min(LARGE_READ)];
        }
    }

    /// Seals some of `plain`. Only [`Tunnel::poll_flush`] makes sure that it has gone.
    pub fn poll_write(&mut self, plain: &[u8], socket: impl FnMut(&[u8]) -> Attempt) -> Attempt {
        ready!(self.poll_flush(socket))?;
        Poll::Ready(self.tls.writer().write(plain))
    }

    /// Writes all that is sealed, the handshake's messages too.
    pub fn poll_flush(&mut self, mut socket: impl FnMut(&[u8]) -> Attempt) -> Poll<io::Result<()>> {
        loop {
            while self.written < self.outgoing.len() {
                match ready!(socket(&self.outgoing[self.written..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    len => self.written += len,
                }
            }
            (self.outgoing, self.written) = (Vec::new(), 0);
            if !self.tls.wants_write() {
                return Poll::Ready(Ok(()));
            }
            self.tls.write_tls(&mut self.outgoing)?;
        }
    }
}
