//! Putting files in the store, several chunks at a time.
//!
//! A local file is evicted on the strength of its replica, so no bit may flip on the way: a
//! segment's blocks are checked as they are read, and all else is read until two reads agree.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use strandlog_model::file::Header;
use strandlog_model::{ErrorKind, Result};
use strandlog_tier::{Chunk, Replica, ReplicaId, Request};

use super::Tier;
use super::holdings::Local;
use crate::files::{Files, Handle, Name};
use crate::host::Mode;
use crate::log::{Checker, Place};

/// The chunks of tables and maps, which are read a block here and a block there.
const SMALL_CHUNK_BYTES: u32 = 1 << 20;
/// The most that an upload reads at once, so that a commit never queues behind much.
pub(super) const READ_BYTES: usize = 256 << 10;
/// The most puts at once, however small.
const PUTS: usize = 16;

/// What has been sent and is in no manifest yet. It outlasts an upload that fails.
#[derive(Default)]
pub(super) struct Sender {
    serial: u64,
    puts: VecDeque<(Chunk, Request<()>)>,
    /// The replicas of whole files.
    files: BTreeMap<Name, (Rc<Local>, Replica)>,
    /// All other replicas.
    loose: Vec<Replica>,
}

enum Sent {
    Whole(Replica),
    /// A block has failed its check.
    Unsound,
    /// The file has been replaced or removed.
    Gone,
}

impl Sender {
    fn new_replica(&mut self, tier: &Tier, len: u64, chunk_bytes: u32) -> Replica {
        self.serial += 1;
        let id = ReplicaId { claim: tier.chain().head().claim, serial: self.serial };
        let replica = Replica { id, len, salt: 0, chunk_bytes };
        self.loose.push(replica);
        replica
    }

    async fn put(&mut self, tier: &Tier, chunk: Chunk, bytes: Vec<u8>) -> Result<()> {
        self.puts.push_back((chunk, tier.store().put(&chunk.object(), bytes)));
        let bytes = |puts: &VecDeque<(Chunk, _)>| puts.iter().map(|it| it.0.bytes()).sum::<usize>();
        while self.puts.len() >= PUTS || bytes(&self.puts) > tier.upload_bytes {
            self.finish_oldest(tier).await?;
        }
        Ok(())
    }

    async fn finish_oldest(&mut self, tier: &Tier) -> Result<()> {
        let Some((chunk, put)) = self.puts.pop_front() else { return Ok(()) };
        put.await.inspect(|()| tier.note_put()).inspect_err(|_| {
            let failed = self.files.extract_if(.., |_, (_, it)| it.id == chunk.replica.id);
            self.loose.extend(failed.map(|(_, (_, replica))| replica));
        })
    }

    /// Waits until the store has all that was sent, or has failed to take it.
    pub async fn finish(&mut self, tier: &Tier) -> Result<()> {
        let mut outcome = Ok(());
        while !self.puts.is_empty() {
            outcome = outcome.and(self.finish_oldest(tier).await);
        }
        outcome
    }

    /// Gives up the replicas that are not of whole files, or `all`, but for those that are `named`.
    pub fn abandon(&mut self, tier: &Tier, all: bool, named: impl Fn(ReplicaId) -> bool) {
        let is_gone = |name: Name, local: &Rc<Local>| !tier.holdings.borrow().is(name, local);
        let files = self.files.extract_if(.., |&name, (local, _)| all || is_gone(name, local));
        let replicas = files.map(|(_, (_, replica))| replica).chain(self.loose.drain(..));
        replicas.filter(|replica| !named(replica.id)).for_each(|replica| tier.discard(replica));
    }

    pub async fn send_bytes(&mut self, tier: &Tier, bytes: &[u8]) -> Result<Replica> {
        let replica = self.new_replica(tier, bytes.len() as u64, tier.chunk_bytes);
        for chunk in replica.chunks_from(0) {
            self.put(tier, chunk, bytes[chunk.start as usize..][..chunk.bytes()].to_vec()).await?;
        }
        Ok(replica)
    }

    /// Sends `local`, or its first `len` bytes. `None` if it has stopped being the file `name`.
    pub async fn send_file(
        &mut self,
        (files, tier): (&Rc<Files>, &Tier),
        (name, local): (Name, &Rc<Local>),
        len: Option<u32>,
    ) -> Result<Option<Replica>> {
        let sent = self.files.get(&name).filter(|(sent, _)| Rc::ptr_eq(sent, local));
        if let Some(&(_, replica)) = sent.filter(|_| len.is_none()) {
            return Ok(Some(replica));
        }
        let was_read = local.was_read.get();
        let sent = async {
            let handle = files.open(name, Mode::Read).await?;
            let size = match len {
                Some(len) => len.into(),
                None => files.size(&handle).await?,
            };
            let (from, file) = ((&**files, tier), (&handle, local));
            let sent = self.send_chunks(from, file, size, false).await?;
            if !matches!(sent, Sent::Unsound) {
                return Ok(sent);
            }
            // This replica is about to take the place of tails, which may be sound.
            files.suspect(name);
            files.heal().await?;
            // What the disk then holds is sound, stale or damaged, and a reader will tell which.
            self.send_chunks(from, file, size, true).await
        };
        let sent = sent.await;
        local.was_read.set(was_read);
        let replica = match sent {
            Ok(Sent::Whole(replica)) => replica,
            Err(error) if tier.holdings.borrow().is(name, local) => return Err(error),
            // The failure may be that of another file's put, which must not go unnoticed.
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => return Ok(None),
        };
        let counter = match name {
            Name::Table(_) => &tier.counters.table_bytes_uploaded,
            _ => &tier.counters.segment_bytes_uploaded,
        };
        counter.add(replica.len as usize);
        if len.is_none() {
            self.loose.retain(|it| it.id != replica.id);
            self.loose.extend(self.files.insert(name, (local.clone(), replica)).map(|it| it.1));
        }
        Ok(Some(replica))
    }

    async fn send_chunks(
        &mut self,
        (files, tier): (&Files, &Tier),
        (handle, local): (&Handle, &Rc<Local>),
        len: u64,
        is_wary: bool,
    ) -> Result<Sent> {
        let (mut checker, chunk_bytes) = match handle.name {
            Name::Segment(segment) | Name::Packed(segment) => {
                let start = Place { segment, position: 0 };
                ((!is_wary).then(|| Checker::new(start)), tier.chunk_bytes)
            }
            _ => (None, tier.chunk_bytes.min(SMALL_CHUNK_BYTES)),
        };
        let mut replica = self.new_replica(tier, len, chunk_bytes);
        for chunk in replica.chunks_from(0) {
            let mut bytes = Vec::with_capacity(chunk.bytes());
            while bytes.len() < chunk.bytes() {
                let position = chunk.start + bytes.len() as u64;
                let len = (chunk.bytes() - bytes.len()).min(READ_BYTES);
                let piece = match checker {
                    Some(_) => files.read(handle, position, len).await?,
                    None => files.read_surely(handle, position, len).await?,
                };
                // A former segment's file is used again, and so may change under its reader.
                if !tier.holdings.borrow().is(handle.name, local) {
                    return Ok(Sent::Gone);
                }
                if piece.len() < len {
                    return Err(files.cut_short(handle.name, position + len as u64));
                }
                if checker.as_mut().is_some_and(|checker| !checker.feed(&piece)) {
                    return Ok(Sent::Unsound);
                }
                bytes.extend_from_slice(&piece);
                files.runtime.pause().await;
            }
            if chunk.start == 0 {
                replica.salt = Header::salt_of(&bytes).unwrap_or(0);
            }
            self.put(tier, chunk, bytes).await?;
        }
        let is_sound = checker.is_none_or(|checker| u64::from(checker.whole()) == len);
        Ok(if is_sound { Sent::Whole(replica) } else { Sent::Unsound })
    }
}
