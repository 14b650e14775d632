//! A consistent state of one shard: a checkpoint, and a replica of every file that it needs.

use strandlog_model::Result;
use strandlog_model::bytes::{Put, Reader};

use crate::Replica;

/// Files by name, each with its replica, or with none if it is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing(pub Vec<(String, Option<Replica>)>);

/// The body of a link.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// The file `checkpoint`.
    pub checkpoint: Vec<u8>,
    /// The segment that the checkpoint points into, up to that place.
    pub open_segment: Option<Replica>,
    /// The log goes on in the tails from this link on.
    pub first_tail: u64,
    /// A stored [`Listing`] of most files, so that a manifest does not grow with the history.
    pub base: Option<Replica>,
    /// What has changed since that.
    pub changes: Listing,
}

impl Listing {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (name, replica) in &self.0 {
            out.put_sized(name.as_bytes());
            Replica::encode(*replica, &mut out);
        }
        out
    }

    /// Reads what [`Listing::encode`] gave.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut input, mut files) = (Reader::new(bytes), Vec::new());
        while !input.is_empty() {
            files.push((input.text()?.to_owned(), Replica::decode(&mut input)?));
        }
        Ok(Self(files))
    }
}

impl Manifest {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_sized(&self.checkpoint);
        Replica::encode(self.open_segment, &mut out);
        out.put_varint(self.first_tail);
        Replica::encode(self.base, &mut out);
        out.put_sized(&self.changes.encode());
        out
    }

    /// Reads what [`Manifest::encode`] gave.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut input = Reader::new(bytes);
        Ok(Self {
            checkpoint: input.sized()?.to_vec(),
            open_segment: Replica::decode(&mut input)?,
            first_tail: input.varint()?,
            base: Replica::decode(&mut input)?,
            changes: Listing::decode(input.sized()?)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ReplicaId;

    #[test]
    fn a_manifest_round_trips_and_no_cut_of_it_reads() {
        let id = ReplicaId { claim: 3, serial: 900 };
        let replica = Some(Replica { id, len: 9 << 20, salt: u64::MAX, chunk_bytes: 4 << 20 });
        let changes = Listing(vec![("1.log".into(), replica), ("2.table".into(), None)]);
        let checkpoint = b"state".to_vec();
        let manifest =
            Manifest { checkpoint, open_segment: replica, first_tail: 7, base: None, changes };
        let bytes = manifest.encode();
        assert_eq!(Manifest::decode(&bytes), Ok(manifest));
        assert!((0..bytes.len()).all(|len| Manifest::decode(&bytes[..len]).is_err()));

        let chunks: Vec<_> = replica.into_iter().flat_map(|it| it.chunks_from(5 << 20)).collect();
        assert!(chunks.iter().map(|it| it.bytes()).eq([4 << 20, 1 << 20]));
        assert_eq!(ReplicaId::of(&chunks[1].name()), Some(id));
    }
}
