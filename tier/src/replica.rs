//! A file's copy in the store: one object for each chunk of it, under a name that is never used again.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Result};

use crate::{Request, Store};

/// Names a replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicaId {
    /// The claim under which it was put. An owner deletes no orphan of a later one.
    pub claim: u64,
    /// Counts the replicas of that claim.
    pub serial: u64,
}

/// What it takes to read a file from the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Its name.
    pub id: ReplicaId,
    /// The file's length.
    pub len: u64,
    /// The salt in the file's header, which tells it from another file of the same name.
    pub salt: u64,
    /// The length of each chunk but the last: a power of two, from 4 KiB to 64 MiB.
    pub chunk_bytes: u32,
}

/// One object of a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Its replica.
    pub replica: Replica,
    /// Where in the file it starts.
    pub start: u64,
}

impl ReplicaId {
    /// The folder of all chunks.
    pub const FOLDER: &str = "data";

    /// How the names of its chunks start, within that folder.
    pub fn stem(self) -> String {
        format!("{}-{}-", self.claim, self.serial)
    }

    /// The replica that has a chunk called `name` in that folder.
    pub fn of(name: &str) -> Option<Self> {
        // Orphans are deleted by this, so no other spelling of a number may pass.
        let number = |text: &str| text.parse().ok().filter(|it: &u64| it.to_string() == text);
        let mut numbers = name.split('-').map(number);
        let [claim, serial, _] = [numbers.next()??, numbers.next()??, numbers.next()??];
        numbers.next().is_none().then_some(Self { claim, serial })
    }
}

impl Replica {
    /// Its chunks, from the one that holds the byte at `position`.
    pub fn chunks_from(self, position: u64) -> impl Iterator<Item = Chunk> {
        let first = position - position % u64::from(self.chunk_bytes);
        let starts = (first..self.len).step_by(self.chunk_bytes as usize);
        starts.map(move |start| Chunk { replica: self, start })
    }

    pub(crate) fn encode(replica: Option<Self>, out: &mut Vec<u8>) {
        out.put_u8(replica.map_or(0, |it| it.chunk_bytes.ilog2() as u8));
        if let Some(Self { id, len, salt, .. }) = replica {
            [id.claim, id.serial, len].into_iter().for_each(|number| out.put_varint(number));
            out.put(&salt.to_le_bytes());
        }
    }

    pub(crate) fn decode(input: &mut Reader<'_>) -> Result<Option<Self>> {
        let power = match input.u8()? {
            0 => return Ok(None),
            power => power,
        };
        let id = ReplicaId { claim: input.varint()?, serial: input.varint()? };
        let (len, salt) = (input.varint()?, input.u64()?);
        if !(12..=26).contains(&power) || len > u32::MAX.into() {
            return Err(Error::damaged("a replica is out of range"));
        }
        Ok(Some(Self { id, len, salt, chunk_bytes: 1 << power }))
    }
}

impl Chunk {
    /// Its length.
    pub fn bytes(self) -> usize {
        (self.replica.len - self.start).min(self.replica.chunk_bytes.into()) as usize
    }

    /// Its name within [`ReplicaId::FOLDER`].
    pub fn name(self) -> String {
        format!("{}{}", self.replica.id.stem(), self.start / u64::from(self.replica.chunk_bytes))
    }

    /// Its object's name.
    pub fn object(self) -> String {
        format!("{}/{}", ReplicaId::FOLDER, self.name())
    }

    /// Its bytes.
    pub fn fetch(self, store: &dyn Store) -> Request<Vec<u8>> {
        let (request, object) = (store.get(&self.object()), store.describe(&self.object()));
        Box::pin(async move {
            match request.await? {
                Some(bytes) if bytes.len() == self.bytes() => Ok(bytes),
                Some(_) => Err(Error::damaged(format!("{object} has the wrong length"))),
                None => Err(Error::damaged(format!("{object} is missing"))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_a_chunk_can_have_belongs_to_a_replica() {
        assert_eq!(ReplicaId::of("1-20-0"), Some(ReplicaId { claim: 1, serial: 20 }));
        for stranger in ["2026-01-05", "+1-20-0", "1-20", "1-20-0-0", "1-20-0.bak", ""] {
            assert_eq!(ReplicaId::of(stranger), None, "{stranger}");
        }
    }
}
