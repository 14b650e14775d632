//! What an operator asks of a group, and does to it. Each starts with the shard at rest,
//! so that the model knows which deliveries came first.

use std::iter::once;

use strandlog_engine::catalog::Wish;
use strandlog_model::report::{KeyState, KeyStatus};
use strandlog_model::{
    ErrorKind, GroupChange, Key, Offset, OnExhausted, Start, Timestamp, Version,
};

use super::model::{Hold, Standing};
use super::world::World;
use crate::rig::{SECOND, pattern};

impl World {
    /// A key of the group; often one that is out, where an intervention has most to get wrong.
    fn some_key(&self) -> String {
        let out = self.model.out.iter().flat_map(|out| &out.offsets);
        let out = out.map(|&offset| &self.model.log[offset].key).take(3);
        let keys: Vec<_> =
            out.cycle().take(self.model.keys.len()).chain(self.model.keys.keys()).collect();
        keys[self.below(keys.len())].clone()
    }

    fn some_pattern(&self) -> String {
        ["t/**", "t/a/*", "t/*/1*", &self.some_key()][self.below(4)].to_owned()
    }

    fn keys_of(&self, keys: &str) -> Vec<String> {
        self.model.keys.keys().filter(|key| pattern(keys).matches(key)).cloned().collect()
    }

    pub fn skip(&mut self) {
        let key = self.some_key();
        for _ in 0..[1, 1, 2, 4][self.below(4)] {
            self.settle();
            let head = self.model.head(&key).map(|head| (head.offset, Version(head.version)));
            let owed = head.map_or(Version(1), |(_, version)| version);
            let named = [None, None, Some(owed), Some(owed.next())][self.below(4)];
            let (group, parsed) = (self.rig.group(), Key::new(&key).unwrap());
            let skipped = self.rig.thread.finish(group.skip(&parsed, named));
            let expected = match (head, named) {
                (None, None) => Err(ErrorKind::NotFound),
                (Some((offset, _)), _) if named.is_none_or(|named| named == owed) => {
                    self.model.pass(offset);
                    self.model.dropped += 1;
                    self.model.confirm_all();
                    Ok(owed)
                }
                _ => Err(ErrorKind::Conflict),
            };
            assert_eq!(skipped.map_err(|error| error.kind()), expected, "skipping in {key}");
        }
    }

    pub fn retry(&mut self) {
        self.retry_keys(&self.some_pattern());
    }

    pub fn retry_keys(&mut self, keys: &str) {
        self.settle();
        let mut held = self.keys_of(keys);
        held.retain(|key| self.model.standing(key).hold_at(self.rig.now()) != Hold::None);
        for key in &held {
            self.model.set(key, Standing { hold: Hold::None, ..self.model.standing(key).clone() });
        }
        let woken = self.rig.thread.finish(self.rig.group().retry(&pattern(keys)));
        assert_eq!(woken, Ok(held.len() as u64), "retrying {keys}");
        self.model.confirm_all();
    }

    pub fn reset(&mut self) {
        self.settle();
        let (keys, now) = (self.some_pattern(), self.rig.now());
        let is_whole = keys == "t/**" || keys == self.model.pattern.as_str();
        let (from, time) = match self.below(8) {
            0 => (Start::Earliest, Timestamp(0)),
            1 | 2 => (Start::Now, Timestamp(i64::MAX)),
            3 => (Start::At(now.after(3 * SECOND)), now.after(3 * SECOND)),
            ago => (Start::At(now.before(ago as u32 * SECOND)), now.before(ago as u32 * SECOND)),
        };
        let since = if let Start::At(time) = from { time } else { Timestamp(0) };
        let looks_ahead = since.max(self.model.since) > now;
        let (group, parsed) = (self.rig.group(), pattern(&keys));
        let reset = async move { group.reset(Some(parsed), from).await };
        if looks_ahead && !is_whole {
            return assert_eq!(
                self.rig.thread.finish(reset).unwrap_err().kind(),
                ErrorKind::BadInput
            );
        }
        let picked = self.keys_of(&keys);
        let is_picked = |offset: &usize| {
            let record = &self.model.log[*offset];
            self.model.is_owed(record) && picked.contains(&record.key)
        };
        let revoked = self.model.out.iter().filter(|out| out.offsets.iter().any(is_picked));
        let revoked: Vec<_> = revoked.map(|out| out.id).collect();
        for key in &picked {
            let before = self.model.log.iter().filter(|r| r.key == *key && r.time < time);
            self.model.set(key, Standing::after(before.count() as u64));
        }
        if !looks_ahead && self.below(4) == 0 {
            self.rig.spawn(async { reset.await.unwrap() });
            self.rig.thread.run(self.below(40));
            return self.crash();
        }
        self.rig.thread.finish(reset).unwrap();
        self.model.confirm_all();
        if is_whole {
            self.model.since = since;
        }
        // A delivery whose records of these keys were all settled may stay or go.
        for mut out in std::mem::take(&mut self.model.out) {
            let member = self.members.iter().find(|member| member.name == out.consumer).unwrap();
            let mut stale = Vec::new();
            member.consumer.extend(once(out.id), &mut stale);
            if stale.is_empty() {
                assert!(!revoked.contains(&out.id), "{out:?} outlived a reset of {keys}");
                out.renewed = now;
                self.model.out.push(out);
            } else {
                assert!(out.offsets.iter().any(|&at| picked.contains(&self.model.log[at].key)));
            }
        }
    }

    pub fn change_settings(&mut self) {
        self.settle();
        let policies =
            [OnExhausted::Block, OnExhausted::Skip, OnExhausted::DeadLetter("dead".into())];
        let toggles = self.below(4) == 0;
        let settings = GroupChange::new()
            .backoff(self.below(3) as u32 * SECOND)
            .max_attempts(self.below(4) as u32)
            .on_exhausted(policies[self.below(3)].clone())
            .exclusive(self.model.settings.exclusive != toggles);
        self.model.settings = self.model.settings.with(&settings).unwrap();
        self.rig.mailbox.refuse(self.below(4) == 0);
        self.rig.wish("g", &Wish::SetGroup { settings });
        if toggles {
            for member in self.members.drain(..) {
                assert_eq!(member.consumer.check().unwrap_err().kind(), ErrorKind::Moved);
            }
            self.model.out.clear();
        }
    }

    pub fn why(&self, key: &str) -> KeyStatus {
        self.rig.thread.finish(self.rig.group().why(&Key::new(key).unwrap())).unwrap()
    }

    /// Checks that `why`, `stuck` and `status` agree with the model.
    pub fn inspect(&mut self) {
        self.settle();
        let (model, now, group) = (&self.model, self.rig.now(), self.rig.group());
        let unanswered = || model.out.iter().flat_map(|out| &out.offsets[out.acked..]);
        let mut held = Vec::new();
        for key in model.keys.keys() {
            let (status, standing, versions) =
                (self.why(key), model.standing(key), model.versions(key));
            assert!(standing.explains(&status, versions, now), "{status:?} is not {standing:?}");
            let Some(head) = model.head(key) else {
                assert_eq!(status.state, KeyState::Idle);
                continue;
            };
            assert_eq!((status.time, status.behind), (Some(head.time), versions - head.version));
            if standing.hold_at(now) != Hold::None {
                held.push(status);
            } else if unanswered().any(|&offset| offset == head.offset) {
                assert_eq!(status.state, KeyState::InFlight, "{status:?}");
            } else if !model.is_out(key) {
                assert_eq!(status.state, KeyState::Ready, "{status:?}");
            }
        }

        let (mut stuck, mut from) = (Vec::new(), Some(Offset(0)));
        while let Some(offset) = from {
            let (page, next) = self.rig.thread.finish(group.stuck(offset, None, 3)).unwrap();
            stuck.extend(page);
            from = next;
        }
        held.sort_by_key(|status| status.offset);
        assert_eq!(stuck, held);

        let status = self.rig.thread.finish(group.status()).unwrap();
        let blocked = held.iter().filter(|status| status.state == KeyState::Blocked).count() as u64;
        assert_eq!(
            (status.blocked_keys, status.waiting_keys),
            (blocked, held.len() as u64 - blocked)
        );
        assert_eq!(status.unacked + status.unread, model.owed().count() as u64, "{status:?}");
        assert_eq!(status.oldest, model.owed().next().map(|record| record.time));
        assert_eq!((status.dropped, status.dead_lettered), (model.dropped, model.dead_lettered));
        assert_eq!(status.consumers, self.members.len() as u64);
        // A record that is skipped while it is out may count or not.
        let owed = unanswered().filter(|&&offset| model.is_owed(&model.log[offset])).count();
        assert!((owed..=unanswered().count()).contains(&(status.in_flight as usize)), "{status:?}");
    }
}
