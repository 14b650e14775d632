//! The first sixteen bytes each way, whose layout no version may change.

use strandlog_model::{Error, ErrorKind, Result, ShardId};

/// The protocol version that this build speaks.
pub const PROTOCOL: u16 = 1;

const MAGIC: &[u8; 8] = b"STRANDWP";

/// A client's offer of versions and choice of shard, or the server's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    /// The oldest version that the sender speaks.
    pub oldest: u16,
    /// The newest. Both sides use the newest version that they share.
    pub newest: u16,
    /// The shard that the connection is for. Shard 0 always exists.
    pub shard: ShardId,
    /// The server takes only TLS, which this connection lacks.
    pub needs_tls: bool,
}

impl Preamble {
    /// The bytes that it takes.
    pub const BYTES: usize = 16;

    /// This build's preamble for `shard`.
    pub fn new(shard: ShardId) -> Self {
        Self { oldest: PROTOCOL, newest: PROTOCOL, shard, needs_tls: false }
    }

    /// Its bytes. The last two are flags.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(MAGIC);
        bytes[8..10].copy_from_slice(&self.oldest.to_le_bytes());
        bytes[10..12].copy_from_slice(&self.newest.to_le_bytes());
        bytes[12..14].copy_from_slice(&self.shard.0.to_le_bytes());
        bytes[14] = self.needs_tls.into();
        bytes
    }

    /// Reads the bytes that have come so far: `None` until there are enough,
    /// and an error at the first that no Strandlog peer would send.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        if bytes.iter().zip(MAGIC).any(|(byte, magic)| byte != magic) {
            return Err(Error::new(
                ErrorKind::Protocol,
                "the peer does not speak Strandlog's protocol",
            ));
        }
        let field = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        Ok((bytes.len() >= Self::BYTES).then(|| Self {
            oldest: field(8),
            newest: field(10),
            shard: ShardId(field(12)),
            needs_tls: field(14) & 1 != 0,
        }))
    }

    /// Checks that the peer who sent this shares a version with this build.
    pub fn check_version(&self) -> Result<()> {
        if (self.oldest..=self.newest).contains(&PROTOCOL) {
            return Ok(());
        }
        let message = format!(
            "one side speaks protocol {} to {} and the other {PROTOCOL}; upgrade the older one",
            self.oldest, self.newest
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
