//! The answers to the last few batches of each producer whose batches a client relays.
//!
//! Such a producer's numbers may wrap, and it may use one again for other records. So only a
//! number together with a digest names a batch, and the order of numbers decides nothing but
//! whether a batch is too old to be judged.

use std::collections::{HashMap, VecDeque};

use strandlog_index::Index;
use strandlog_model::batch::Origin;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, ErrorKind, ProducerId, Result, TenantId, limits};

use super::{Answer, PRODUCER_BYTES};
use crate::trees::{self, TreeKey};

#[derive(Debug, Default)]
struct Kept {
    /// Oldest first.
    answers: VecDeque<(Origin, Answer)>,
    unsaved: bool,
}

/// Those that were used since the last checkpoint. The others are in the index.
#[derive(Debug, Default)]
pub(crate) struct Origins {
    /// Clients pick these keys, so the hash is keyed at random; nothing depends on its order.
    all: HashMap<(TenantId, ProducerId), Kept>,
    bytes: usize,
}

/// The byte at its end keeps it apart from a producer of the same id that sends for itself.
pub(crate) fn origin_key(tenant: TenantId, producer: ProducerId) -> TreeKey {
    super::tree_key(tenant, producer).bytes(&[1])
}

fn weight(answer: &Answer) -> usize {
    size_of::<(Origin, Answer)>() + answer.outcomes.len()
}

impl Origins {
    pub fn is_loaded(&self, tenant: TenantId, producer: ProducerId) -> bool {
        self.all.contains_key(&(tenant, producer))
    }

    /// Takes in what the index has about a producer.
    pub fn load(
        &mut self,
        tenant: TenantId,
        producer: ProducerId,
        saved: Option<&[u8]>,
    ) -> Result<()> {
        let mut input = Reader::new(saved.and_then(|saved| saved.get(8..)).unwrap_or_default());
        let mut answers = VecDeque::new();
        while !input.is_empty() {
            let ((number, answer), digest) = (Answer::decode(&mut input)?, input.u64()?);
            answers.push_back((Origin { producer, number, digest }, answer));
        }
        self.bytes += PRODUCER_BYTES + answers.iter().map(|it| weight(&it.1)).sum::<usize>();
        self.all.insert((tenant, producer), Kept { answers, unsaved: false });
        Ok(())
    }

    /// The first answer to the batch `origin` of a loaded producer, if that is stored.
    pub fn answer(&self, tenant: TenantId, origin: &Origin) -> Option<&Answer> {
        let answers = &self.all.get(&(tenant, origin.producer))?.answers;
        answers.iter().find(|(kept, _)| kept == origin).map(|(_, answer)| answer)
    }

    /// Refuses a batch with no kept answer that may have had one.
    pub fn check_recent(&self, tenant: TenantId, origin: &Origin) -> Result<()> {
        let Some(Kept { answers, .. }) = self.all.get(&(tenant, origin.producer)) else {
            return Ok(());
        };
        let most = limits::RELAYED_BATCHES;
        if answers.len() < most || !answers.iter().all(|(kept, _)| origin.is_before(kept)) {
            return Ok(());
        }
        let message = format!(
            "not stored now, and perhaps stored before: the shard knows only the last {most} \
             batches of this producer, and this one is older"
        );
        Err(Error::new(ErrorKind::Fenced, message))
    }

    pub fn stored(&mut self, tenant: TenantId, origin: Origin, answer: Answer) {
        let kept = self.all.entry((tenant, origin.producer)).or_default();
        self.bytes += weight(&answer);
        kept.answers.push_back((origin, answer));
        kept.unsaved = true;
        while kept.answers.len() > limits::RELAYED_BATCHES
            && let Some((_, oldest)) = kept.answers.pop_front()
        {
            self.bytes -= weight(&oldest);
        }
    }

    /// The memory that a checkpoint would free.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Puts what changed in the index, and forgets all.
    pub fn save(&mut self, index: &Index) {
        let all = std::mem::take(self).all;
        for ((tenant, producer), kept) in all.into_iter().filter(|(_, kept)| kept.unsaved) {
            let mut value = Vec::new();
            value.put_i64(kept.answers.back().map_or(0, |(_, answer)| answer.time.0));
            for (origin, answer) in &kept.answers {
                answer.encode(origin.number, &mut value);
                value.put(&origin.digest.to_le_bytes());
            }
            index.put(trees::PRODUCERS, &origin_key(tenant, producer), &value);
        }
    }
}
