//! Seeded runs against a model, with reads, flushes and compactions interleaved at
//! every await, dropped halfway, and failed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use futures_lite::future::{block_on, yield_now};
use futures_util::future::LocalBoxFuture;
use strandlog_index::{BatchIds, Budget, Head, Index, Slot, Tree};
use strandlog_model::{KeyHash, Offset, Result, Timestamp, TopicId, Version};

use crate::{Rig, Wanted, find_slots, poll};

type Task = LocalBoxFuture<'static, Result<()>>;
type Value = Option<Vec<u8>>;

/// All that was ever written, so that a read can be held to any moment while it ran.
#[derive(Clone, Default)]
struct Model {
    offsets: BTreeMap<(TopicId, Vec<u8>), Vec<Offset>>,
    values: BTreeMap<(Tree, Vec<u8>), Vec<Value>>,
    last_offset: u64,
}

#[derive(Clone)]
struct World {
    index: Index,
    model: Rc<RefCell<Model>>,
}

fn head_of(offsets: &[Offset]) -> Option<Head> {
    let version = Version(offsets.len() as u64);
    offsets.last().map(|&offset| Head { version, offset, time: Timestamp(-(offset.0 as i64)) })
}

/// Calls `next` until it succeeds, dropping some calls halfway.
macro_rules! persist {
    ($rng:ident, $next:expr, $own:expr) => {
        loop {
            let mut call = Box::pin($next);
            let outcome = match $rng.u8(..8) {
                0 => futures_lite::future::poll_once(&mut call).await,
                _ => Some(call.await),
            };
            if $rng.u8(..8) == 0 {
                yield_now().await;
            }
            match outcome {
                Some(Ok(item)) => break item.map($own),
                Some(Err(error)) => assert!(error.message().ends_with("injected"), "{error}"),
                None => {}
            }
        }
    };
}

impl World {
    fn offsets(&self, topic: TopicId, key: &[u8]) -> Vec<Offset> {
        self.model.borrow().offsets.get(&(topic, key.to_vec())).cloned().unwrap_or_default()
    }

    fn lens(&self, topic: TopicId, prefix: &[u8]) -> BTreeMap<Vec<u8>, usize> {
        let model = self.model.borrow();
        let keys = model.offsets.iter().filter(|((t, k), _)| *t == topic && k.starts_with(prefix));
        keys.map(|((_, key), offsets)| (key.clone(), offsets.len())).collect()
    }

    async fn append(self, topic: TopicId, key: Vec<u8>, count: usize, step: u64) -> Result<()> {
        let hash = KeyHash::of(&key);
        if self.index.slot(topic, &key, hash).is_none() {
            self.index.load(topic, &key, hash).await?;
        }
        self.push(topic, &key, self.index.slot(topic, &key, hash).unwrap(), count, step);
        Ok(())
    }

    /// Appends to numbered keys that lie close together or far apart, in order or not.
    async fn append_batch(self, topic: TopicId, mut rng: Rng) -> Result<()> {
        let stride = [1, 1, 3, 90][rng.usize(..4)];
        let numbers = (rng.usize(..400)..).step_by(stride).take(rng.usize(..90));
        let mut keys = Vec::from_iter(numbers.map(|n| format!("n/{:04}", n % 900).into_bytes()));
        if rng.u8(..4) == 0 {
            rng.shuffle(&mut keys);
        }
        for (key, slot) in keys.iter().zip(find_slots(&self.index, topic, &keys).await?) {
            self.push(topic, key, slot, 1, 1);
        }
        Ok(())
    }

    fn push(&self, topic: TopicId, key: &[u8], slot: Slot, count: usize, step: u64) {
        assert_eq!(self.index.head_at(slot), head_of(&self.offsets(topic, key)));
        let Model { offsets, last_offset, .. } = &mut *self.model.borrow_mut();
        for _ in 0..count {
            *last_offset += step;
            let offsets = offsets.entry((topic, key.to_vec())).or_default();
            let time = Timestamp(-(*last_offset as i64));
            assert_eq!(self.index.push(slot, Offset(*last_offset), time), head_of(offsets));
            offsets.push(Offset(*last_offset));
        }
    }

    fn write(&self, tree: Tree, key: Vec<u8>, value: Value) {
        match &value {
            Some(value) => self.index.put(tree, &key, value),
            None => self.index.delete(tree, &key),
        }
        self.model.borrow_mut().values.entry((tree, key)).or_insert(vec![None]).push(value);
    }

    async fn check_key(self, topic: TopicId, key: Vec<u8>, mut rng: Rng) -> Result<()> {
        let before = self.offsets(topic, &key).len();
        let (from, limit) = (rng.usize(..before + 3), [0, 1, 70, usize::MAX][rng.usize(..4)]);
        let head = self.index.head(topic, &key).await?;
        let history = self.index.history(topic, &key, Version(from as u64), limit).await?;
        let offsets = self.offsets(topic, &key);
        assert!((before..=offsets.len()).any(|len| head_of(&offsets[..len]) == head));
        let all = (1..).map(Version).zip(offsets).skip(from.saturating_sub(1));
        assert_eq!(history, Vec::from_iter(all.take(history.len().min(limit))));
        assert!(history.len() >= before.saturating_sub(from.saturating_sub(1)).min(limit));
        Ok(())
    }

    async fn check_heads(self, topic: TopicId, prefix: Vec<u8>, mut rng: Rng) -> Result<()> {
        let after = rng.bool().then(|| path(&mut rng));
        let mut due = self.lens(topic, &prefix);
        due.retain(|key, _| Some(key) > after.as_ref());
        let (mut scan, mut last) = (self.index.heads(topic, &prefix, after.as_deref()), after);
        while let Some((key, head)) = persist!(rng, scan.next(), |(k, head)| (k.to_vec(), head)) {
            assert!(key.starts_with(&prefix) && Some(&key) > last.as_ref());
            let len = head.version.0 as usize;
            assert_eq!(Some(head), head_of(&self.offsets(topic, &key)[..len]));
            assert!(len >= due.remove(&key).unwrap_or(0));
            last = Some(key);
        }
        assert_eq!(due, BTreeMap::new());
        Ok(())
    }

    async fn check_histories(self, topic: TopicId, prefix: Vec<u8>, mut rng: Rng) -> Result<()> {
        let (due, mut seen) = (self.lens(topic, &prefix), BTreeMap::<_, Vec<_>>::new());
        let mut scan = self.index.histories(topic, &prefix);
        while let Some((key, first, run)) =
            persist!(rng, scan.next(), |(key, first, run)| (key.to_vec(), first, run.to_vec()))
        {
            assert!(key.starts_with(&prefix) && !run.is_empty());
            let offsets = seen.entry(key).or_default();
            assert_eq!(first, Version(offsets.len() as u64 + 1));
            offsets.extend(run);
        }
        assert!(due.iter().all(|(key, &len)| seen[key].len() >= len));
        assert!(seen.iter().all(|(key, offsets)| self.offsets(topic, key).starts_with(offsets)));
        Ok(())
    }

    /// Holds `found` to the values that `key` has had since it had `writes` of them.
    fn assert_had(&self, tree: Tree, key: &[u8], writes: Option<usize>, found: &Value) {
        match self.model.borrow().values.get(&(tree, key.to_vec())) {
            Some(values) => assert!(values[writes.unwrap_or(1) - 1..].contains(found)),
            None => assert_eq!(*found, None),
        }
    }

    async fn check_value(self, tree: Tree, key: Vec<u8>) -> Result<()> {
        let writes = self.model.borrow().values.get(&(tree, key.clone())).map(Vec::len);
        self.index.try_get(tree, &key).inspect(|found| self.assert_had(tree, &key, writes, found));
        self.assert_had(tree, &key, writes, &self.index.get(tree, &key).await?);
        Ok(())
    }

    /// Stores ids as an append does, each after asking what it has.
    async fn put_ids(self, mut rng: Rng) -> Result<()> {
        let number = |rng: &mut Rng| rng.u16(..3000).to_be_bytes().to_vec();
        let key = |_| if rng.u8(..8) == 0 { binary(&mut rng) } else { number(&mut rng) };
        let (keys, mut batch) = (Vec::from_iter((0..70).map(key)), BatchIds::default());
        keys.iter().for_each(|key| batch.push(|out| out.extend(key)));
        self.index.sift_ids(&mut batch);
        yield_now().await;
        self.index.sift_ids(&mut batch);
        for (number, key) in keys.into_iter().enumerate().filter(|(_, key)| !key.is_empty()) {
            let values = &mut self.model.borrow_mut().values;
            let values = values.entry((Tree::IDS, key.clone())).or_insert(vec![None]);
            match batch.doubtful(number) {
                Some(doubtful) => assert_eq!(doubtful, key),
                None => assert_eq!(Some(&self.index.active_id(&batch, number)), values.last()),
            }
            if rng.u8(..4) == 0 {
                let value = vec![rng.u8(..); 12];
                self.index.put_id(&batch, number, &value);
                values.push(Some(value));
            }
        }
        Ok(())
    }

    async fn check_scan(self, tree: Tree, prefix: Vec<u8>, mut rng: Rng) -> Result<()> {
        let from = if rng.bool() { binary(&mut rng) } else { Vec::new() };
        let is_within = |key: &Vec<u8>| key.starts_with(&prefix) && *key >= from;
        let mut due: BTreeMap<_, _> = (self.model.borrow().values.iter())
            .filter(|((t, key), _)| *t == tree && is_within(key))
            .map(|((_, key), values)| (key.clone(), values.len()))
            .collect();
        let (mut scan, mut last) = (self.index.scan(tree, &prefix, &from), None);
        while let Some((key, value)) = persist!(rng, scan.next(), |(k, v)| (k.to_vec(), v.to_vec()))
        {
            assert!(is_within(&key) && Some(&key) > last.as_ref());
            self.assert_had(tree, &key, due.remove(&key), &Some(value));
            last = Some(key);
        }
        due.iter().for_each(|(key, &writes)| self.assert_had(tree, key, Some(writes), &None));
        Ok(())
    }

    fn act(&self, rng: &mut Rng) -> Option<Task> {
        let topic = [1, 256, u32::MAX].map(TopicId)[rng.usize(..3)];
        let (tree, world) = ([Tree(16), Tree(63), Tree::IDS][rng.usize(..3)], self.clone());
        let short =
            |mut key: Vec<u8>, rng: &mut Rng| key.drain(..rng.usize(..=key.len())).collect();
        Some(match rng.u8(..100) {
            0..5 => Box::pin(world.append_batch(topic, rng.fork())),
            5..40 => Box::pin(world.append(topic, path(rng), rng.usize(..3), rng.u64(1..300))),
            40..42 => Box::pin(world.append(topic, b"a".into(), rng.usize(..300), 1)),
            42 => Box::pin(world.append(topic, path(rng), 2, 1 << 33)),
            43..47 => Box::pin(world.put_ids(rng.fork())),
            47..75 => {
                let len = if rng.u8(..50) == 0 { 20_000 } else { rng.usize(..200) };
                self.write(tree, binary(rng), (rng.u8(..3) > 0).then(|| vec![rng.u8(..); len]));
                return None;
            }
            75..85 => Box::pin(world.check_key(topic, path(rng), rng.fork())),
            85..94 => Box::pin(world.check_value(tree, binary(rng))),
            94..96 => Box::pin(world.check_heads(topic, short(path(rng), rng), rng.fork())),
            96..98 => Box::pin(world.check_histories(topic, short(path(rng), rng), rng.fork())),
            _ if tree == Tree::IDS => return None,
            _ => Box::pin(world.check_scan(tree, short(binary(rng), rng), rng.fork())),
        })
    }
}

/// Few enough to repeat, often prefixes of each other, and sometimes long.
fn path(rng: &mut Rng) -> Vec<u8> {
    let levels = ["a", "b", "/", "a-long-level/", &"é".repeat(100)];
    (0..rng.usize(1..6)).flat_map(|_| levels[rng.usize(..5)].bytes()).collect()
}

fn binary(rng: &mut Rng) -> Vec<u8> {
    let parts: [&[u8]; 4] = [&[0], &[1], &[255], &[7; 700]];
    (0..rng.usize(..5)).flat_map(|_| parts[rng.usize(..4)]).copied().collect()
}

/// Polls the task once, or rarely drops it. Gives its outcome if it has one.
fn drive(task: &mut Option<Task>, rng: &mut Rng) -> Option<Result<()>> {
    let std::task::Poll::Ready(outcome) = poll(task.as_mut()?.as_mut()) else {
        task.take_if(|_| rng.u16(..500) == 0);
        return None;
    };
    *task = None;
    assert!(
        outcome.as_ref().err().is_none_or(|e| e.message().ends_with("injected")),
        "{outcome:?}"
    );
    Some(outcome)
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut size = || [0, 8 << 10, 32 << 10, 256 << 10][rng.usize(..4)];
    let budget = Budget { memtable: size(), heads: size(), cache: size() };
    let (mut rig, mut saved) = (Rig::new(budget), Model::default());
    for _ in 0..3 {
        let world = World { index: rig.index.clone(), model: Rc::new(saved.clone().into()) };
        let (mut flush, mut compaction, mut frozen) = (None, None, Model::default());
        let mut tasks: Vec<Option<Task>> = (0..8).map(|_| None).collect();
        rig.files.is_slow.set(true);
        for _ in 0..2500 {
            // The first tasks are polled seldom, so that whole flushes pass while they wait.
            let place = rng.usize(..8).max(rng.usize(..8)).max(rng.usize(..8));
            tasks[place] = tasks[place].take().or_else(|| world.act(&mut rng));
            drive(&mut tasks[place], &mut rng);
            if rng.u8(..100) == 0 {
                rig.files.fails_after.set(Some(rng.u32(..10)));
            }
            if !rig.is_frozen() && (rig.is_full() || rng.u8(..) == 0) && rng.u8(..30) == 0 {
                rig.freeze();
                frozen = world.model.borrow().clone();
            }
            let index = rig.index.clone();
            if flush.is_none() && rig.is_frozen() {
                flush = Some(Box::pin(async move { index.flush().await }) as Task);
            } else if compaction.is_none() && rig.wants_compaction() {
                compaction = Some(Box::pin(async move { index.compact(&Wanted).await }) as Task);
            } else if compaction.is_none() && rng.u8(..) == 0 {
                compaction = Some(Box::pin(async move { index.tidy(&Wanted).await }) as Task);
            }
            if drive(&mut flush, &mut rng) == Some(Ok(())) {
                saved = std::mem::take(&mut frozen);
            }
            drive(&mut compaction, &mut rng);
        }
        drop((flush, compaction, tasks));
        rig.assert_holds_only_its_manifest();
        rig.files.fails_after.set(None);
        rig = rig.reopen(budget);

        let world = World { index: rig.index.clone(), model: Rc::new(saved.clone().into()) };
        block_on(world.clone().check_histories(TopicId(1), Vec::new(), rng.fork())).unwrap();
        for tree in [Tree(16), Tree::IDS] {
            block_on(world.clone().check_scan(tree, Vec::new(), rng.fork())).unwrap();
        }
    }
    assert!(!rig.tables().is_empty());
}

/// `SEEDS=1000` runs more of them.
#[test]
fn every_read_agrees_with_a_model() {
    for seed in 0..std::env::var("SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        simulate(seed);
    }
}
