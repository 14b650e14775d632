//! The file `claim`, by which a directory of a cluster knows that it is current: that the chain's
//! newest link is its own, so that it has all that the store has, and perhaps more.
//!
//! It holds nonces, and a claim with one of them only ever follows a link with one of them. So a
//! directory that another has come after stays stale, whatever it claims, until it has been
//! filled anew:
//!
//! ```text
//! current:  notes a new nonce ── claims with it ── recovers
//! stale:    claims with an unnoted nonce ── is emptied ── is restored ── notes that ── recovers
//! ```

use strandlog_model::Result;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::file::{Header, Kind};

use crate::files::{Files, Name};
use crate::host::{Mode, PAGE};

/// The most nonces that it keeps. Beside the newest link's, they are of claims whose puts have
/// failed and may yet take effect.
const NONCES: usize = 8;

/// The nonces of a directory's own claims, oldest first.
#[derive(Default)]
pub(super) struct Tenure(Vec<u64>);

impl Tenure {
    /// Reads the file, which must be there.
    pub async fn read(files: &Files) -> Result<Self> {
        let file = files.read_surely(&files.open(Name::Claim, Mode::Read).await?, 0, PAGE).await?;
        // A crash has cut its first write short, so nothing has been served from here.
        if file.iter().all(|&byte| byte == 0) {
            return Ok(Self::default());
        }
        let contents = Header::unwrap(&files.coding, &file, Kind::Store);
        let contents = contents.map_err(|error| error.at(files.describe(Name::Claim)))?;
        let mut input = Reader::new(&contents);
        Ok(Self(std::iter::from_fn(|| input.u64().ok()).collect()))
    }

    /// That of a directory that has just been filled under the claim with `nonce`.
    pub fn of(nonce: u64) -> Self {
        Self(vec![nonce])
    }

    pub fn has(&self, nonce: u64) -> bool {
        self.0.contains(&nonce)
    }

    /// Adds the nonce of a claim that is to follow a link with its own `newest`.
    pub fn extend(&mut self, newest: u64, next: u64) {
        self.0.retain(|&nonce| nonce != newest && nonce != next);
        self.0.drain(..self.0.len().saturating_sub(NONCES - 2));
        self.0.extend([newest, next]);
    }

    /// In place, so that a full disk takes it too. It fits in a sector, which no crash tears.
    pub async fn write(&self, files: &Files) -> Result<()> {
        let mut contents = Vec::new();
        self.0.iter().for_each(|nonce| contents.put(&nonce.to_le_bytes()));
        let file = files.header(Kind::Store).wrap(&files.coding, &contents);
        let handle = files.open(Name::Claim, Mode::Commit).await?;
        files.write(&handle, 0, files.padded(&file, file.len().next_multiple_of(PAGE))).await?;
        files.sync_directory().await
    }
}
