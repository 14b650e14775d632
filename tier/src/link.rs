//! One object of a chain. Each says all that the next owner needs to go on from it.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, ErrorKind, Result};

/// How far a shard's log is in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    /// No owner so far has served under a higher epoch.
    pub epoch: u32,
    /// The segment in which the stored log ends.
    pub segment: u32,
    /// Where in it.
    pub position: u32,
}

/// The state of a chain as of one link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The link's number, from 1.
    pub number: u64,
    /// Who wrote it.
    pub owner: u64,
    /// The link by which that owner took the chain.
    pub claim: u64,
    /// The newest link with a manifest; 0 if there is none.
    pub manifest: u64,
    /// How far the log is stored.
    pub mark: Mark,
    /// Random for each claim. By it, a put that is sent again knows its own first try.
    pub(crate) nonce: u64,
}

/// What a link adds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// A new owner, with the numbers of all claims so far.
    Claim(Vec<u64>),
    /// The same with only the claims from the link `from` on. Nothing else is left before that.
    LaterClaim {
        /// Where the list begins.
        from: u64,
        /// Their numbers.
        claims: Vec<u64>,
    },
    /// A whole state.
    Manifest(Vec<u8>),
    /// The bytes of the log that end at the link's mark.
    Tail(Vec<u8>),
}

impl Head {
    /// The random number of its owner's claim.
    pub fn nonce(&self) -> u64 {
        self.nonce
    }

    pub(crate) fn encode(&self, body: &Body) -> Vec<u8> {
        let (Mark { epoch, segment, position }, mut out) = (self.mark, Vec::new());
        out.put(&self.nonce.to_le_bytes());
        [self.owner, self.claim, self.manifest].into_iter().for_each(|it| out.put_varint(it));
        [epoch, segment, position].into_iter().for_each(|it| out.put_varint(it.into()));
        match body {
            Body::Claim(claims) => {
                out.put_u8(0);
                claims.iter().for_each(|&claim| out.put_varint(claim));
            }
            Body::LaterClaim { from, claims } => {
                out.put_u8(3);
                std::iter::once(from).chain(claims).for_each(|&number| out.put_varint(number));
            }
            Body::Manifest(bytes) | Body::Tail(bytes) => {
                out.put_u8(if matches!(body, Body::Manifest(_)) { 1 } else { 2 });
                out.put(bytes);
            }
        }
        out
    }

    pub(crate) fn decode(number: u64, link: &[u8]) -> Result<(Self, Body)> {
        let mut input = Reader::new(link);
        let (nonce, owner) = (input.u64()?, input.varint()?);
        let (claim, manifest) = (input.varint()?, input.varint()?);
        let (epoch, segment, position) = (input.varint32()?, input.varint32()?, input.varint32()?);
        if claim.max(manifest) > number || number > u64::MAX / 2 {
            return Err(Error::damaged("it names a link that comes after it"));
        }
        let body = match input.u8()? {
            0 => Body::Claim(all_numbers(input)?),
            1 => Body::Manifest(input.rest().to_vec()),
            2 => Body::Tail(input.rest().to_vec()),
            3 => {
                Body::LaterClaim { from: input.varint()?.min(number), claims: all_numbers(input)? }
            }
            kind => {
                let message = format!("it is a link of the kind {kind}; use a newer strandlog");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        let mark = Mark { epoch, segment, position };
        Ok((Self { number, owner, claim, manifest, mark, nonce }, body))
    }
}

fn all_numbers(mut input: Reader<'_>) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    while !input.is_empty() {
        numbers.push(input.varint()?);
    }
    Ok(numbers)
}
