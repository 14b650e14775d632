//! Uploading the log beyond the manifest's checkpoint: at once if somebody waits, and else once it is old.
//!
//! One tail is on its way at a time, and the next takes all that came meanwhile. So the
//! number of puts follows the store's latency, and not the number of topics or producers.

use futures_lite::future::or;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_tier::Body;

use super::Tier;
use super::room::PATIENCE;
use super::send::READ_BYTES;
use crate::Shard;
use crate::files::Name;
use crate::log::{Checker, Place};

impl Shard {
    /// Waits until a tail is due, and uploads the log as far as it is durable then.
    pub(super) async fn upload_tails(&self, tier: &Tier) -> Result<()> {
        let (upload, runtime) = (&self.log.upload, self.runtime());
        let urgent = || upload.changed.until(|| upload.is_urgent());
        let is_coming = || tier.is_busy() && tier.checkpointed() > upload.stored.get();
        while !upload.is_urgent() {
            let due = self.log.until_unstored().await + tier.settings.upload_after;
            match due.checked_sub(runtime.uptime()).filter(|wait| !wait.is_zero()) {
                Some(wait) => or(urgent(), runtime.sleep(wait)).await,
                // A manifest is about to bring most of it.
                None if is_coming() => or(urgent(), tier.changed.until(|| !is_coming())).await,
                None => break,
            }
        }
        let end = upload.durable.get();
        while upload.stored.get() < end {
            if tier.settings.is_shared {
                tier.yield_to_manifest().await;
                if upload.stored.get() >= end {
                    break;
                }
            }
            let stored = upload.stored.get();
            // A manifest can go past damage, and past a segment that has been packed.
            let tail = match self.next_tail(tier, false).await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    self.next_tail(tier, true).await
                }
                tail => tail,
            };
            if let Some(error) = tail.as_ref().err().filter(|it| it.kind() == ErrorKind::Damaged) {
                self.log.give_up_waiting(error.clone());
                self.upkeep.want();
            }
            let Some((bytes, end)) = tail? else {
                tier.hurry();
                upload.changed.until(|| upload.stored.get() > stored).await;
                continue;
            };
            let _turn = tier.linking.enter().await;
            if upload.stored.get() >= end {
                continue;
            }
            tier.counters.tail_bytes_uploaded.add(bytes.len());
            self.link(tier, end, &Body::Tail(bytes)).await?;
            tier.counters.tails_uploaded.add(1);
            tier.published.borrow_mut().tails.push_back((tier.chain().head().number, end));
            let tails = tier.published.borrow().tails.len() as u64;
            if tier.settings.is_shared {
                self.keep_replay_short(tier);
            } else if tails.is_multiple_of(tier.settings.replay_links) {
                self.upkeep.want();
            }
        }
        Ok(())
    }

    /// Waits until somebody needs the store. If that then takes nothing for too long, it
    /// answers them with an error, so that they give back their credit.
    pub(super) async fn watch_store(&self, tier: &Tier) {
        let upload = &self.log.upload;
        upload.changed.until(|| upload.is_urgent()).await;
        let (stored, puts) = (upload.stored.get(), tier.puts.get());
        let has_moved = || upload.stored.get() > stored;
        let mut wait = PATIENCE;
        while !has_moved() && tier.puts.get() == puts {
            or(upload.changed.until(has_moved), self.runtime().sleep(wait)).await;
            if !has_moved() && tier.puts.get() == puts {
                let cause =
                    tier.trouble().map_or("it does not answer".to_owned(), |it| it.to_string());
                let error =
                    Error::new(ErrorKind::Failed, format!("the store takes no uploads: {cause}"));
                tier.outage.replace(Some(error.clone()));
                self.log.give_up_waiting(error);
                wait = PATIENCE / 10;
            }
        }
        tier.outage.take();
    }

    /// The next whole writes that the store lacks, and where they end. `None` if their file is gone.
    async fn next_tail(&self, tier: &Tier, is_wary: bool) -> Result<Option<(Vec<u8>, Place)>> {
        let Some((segment, span)) = self.log.upload.next() else { return Ok(None) };
        let name = Name::Segment(segment);
        let Some(local) = tier.holdings.borrow().local(&name.to_string()) else { return Ok(None) };
        let read = async {
            let handle = self.files.reader(name).await?;
            let (mut checker, mut bytes) =
                (Checker::new(Place { segment, position: span.start }), Vec::new());
            for start in span.clone().step_by(READ_BYTES) {
                let len = READ_BYTES.min((span.end - start) as usize);
                let piece = match is_wary {
                    true => self.files.read_surely(&handle, start.into(), len).await?,
                    false => self.files.read(&handle, start.into(), len).await?,
                };
                bytes.extend_from_slice(&piece);
                let is_full = bytes.len() >= 2 * tier.chunk_bytes as usize;
                if !checker.feed(&piece)
                    || piece.len() < len
                    || (is_full && checker.whole() > span.start)
                {
                    break;
                }
            }
            if checker.whole() == span.start {
                let path = self.files.describe(name);
                return Err(Error::damaged(format!("{path} is damaged from byte {}", span.start)));
            }
            bytes.truncate((checker.whole() - span.start) as usize);
            Ok(Some((bytes, Place { segment, position: checker.whole() })))
        };
        read.await
            .or_else(|it| if tier.holdings.borrow().is(name, &local) { Err(it) } else { Ok(None) })
    }
}
