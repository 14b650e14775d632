//! The index's tables: any contents under valid checksums, and any entries through the writer.

#![no_main]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use futures_lite::future::block_on;
use futures_util::future::LocalBoxFuture;
use strandlog_fuzz::{input, seal};
use strandlog_index::{
    Budget, Head, Index, Io, Liveness, Storage, TableId, TableSink, Tree, verify_table,
};
use strandlog_model::codec::Coding;
use strandlog_model::{Error, KeyHash, Offset, Result, Timestamp, TopicId, Version};

const TOPIC: TopicId = TopicId(1);
const TREE: Tree = Tree(16);
/// In the first byte: the pieces are entries to write, and not a manifest and a table's blocks.
const WRITE: u8 = 0x80;

type Files = BTreeMap<TableId, Vec<u8>>;

/// Two runs in each kind of tree, and their manifest.
static SAMPLE: LazyLock<(Files, Vec<u8>)> = LazyLock::new(|| {
    let (index, memory) = open(Files::new(), None).unwrap();
    for (run, keys) in [(0, 40), (1, 5)] {
        for number in 0..keys {
            for version in 0..=number % 3 {
                let head = Head {
                    version: Version(1 + version + run * (1 + number % 3)),
                    offset: Offset(1000 * run + 3 * number + version),
                    time: Timestamp(1),
                };
                index.replay(TOPIC, &key(number), KeyHash::of(&key(number)), head);
            }
            match run {
                // The long values end a block each.
                0 => index.put(
                    TREE,
                    &key(number),
                    &vec![7; if number % 20 == 10 { 4000 } else { 2 }],
                ),
                _ => index.delete(TREE, &key(number)),
            }
        }
        flush(&index);
    }
    (memory.0.take(), index.manifest())
});

libfuzzer_sys::fuzz_target!(init: input::plant("tables", seeds()), |input: &[u8]| {
    let Some((&case, rest)) = input.split_first() else { return };
    let pieces = input::split(rest);
    if case & WRITE != 0 { write(&pieces) } else { _ = read(case, &pieces) }
});

fn seeds() -> Vec<Vec<u8>> {
    let seed = |(case, file): (u8, &Vec<u8>)| {
        let seed = input::join(case, &[vec![SAMPLE.1.clone()], seal::unseal(file)].concat());
        read(case, &input::split(&seed[1..])).expect("a table that is sealed again still reads");
        seed
    };
    let entries =
        input::join(WRITE, &[&b"\x02k1one"[..], b"\x02k2two", b"", b"\x82k1", b"\x01kthree"]);
    (0..).zip(SAMPLE.0.values()).map(seed).chain([entries]).collect()
}

fn key(number: u64) -> Vec<u8> {
    format!("t/{number:02}").into_bytes()
}

/// Reads an index in which one table and the manifest are the input's.
fn read(case: u8, pieces: &[&[u8]]) -> Result<()> {
    let mut files = SAMPLE.0.clone();
    let table = files.values_mut().nth(usize::from(case) % SAMPLE.0.len()).unwrap();
    *table = seal::seal(table, &pieces[1..]);
    let mut steps = vec![verify_table(table, &Coding::PLAIN).map(drop)];
    let (index, _) = open(files, Some(pieces[0]))?;
    assert_eq!(open(Files::new(), Some(&index.manifest())).unwrap().0.manifest(), index.manifest());
    for key in [0, 4, 10, 17, 39, 99].map(key) {
        steps.push(block_on(index.get(TREE, &key)).map(drop));
        steps.push(block_on(index.head(TOPIC, &key)).map(drop));
        steps.push(block_on(index.history(TOPIC, &key, Version(2), 300)).map(|versions| {
            assert!(versions.is_sorted_by(|a, b| a.0 <= b.0) && versions.len() <= 300);
        }));
    }
    steps.extend([
        scan(&index, b"").map(drop),
        scan(&index, b"t/2").map(drop),
        block_on(walk(&index)),
    ]);
    steps.push(merge(&index));
    steps.extend([scan(&index, b"").map(drop), block_on(walk(&index))]);
    steps.into_iter().collect()
}

/// Each piece is a byte and an entry. The byte gives the key's length, and its top bit
/// makes a delete. An empty piece is a flush.
fn write(pieces: &[&[u8]]) {
    let ((index, memory), mut model) = (open(Files::new(), None).unwrap(), BTreeMap::new());
    for piece in pieces.iter().take(200) {
        let Some((&head, entry)) = piece.split_first() else {
            flush(&index);
            continue;
        };
        let (key, value) = entry.split_at(usize::from(head & 0x7f).min(entry.len()));
        let value = (head < 0x80).then_some(value);
        model.insert(key, value);
        value.map_or_else(|| index.delete(TREE, key), |value| index.put(TREE, key, value));
    }
    flush(&index);
    let files = memory.0.take();
    files.values().for_each(|file| _ = verify_table(file, &Coding::PLAIN).unwrap());
    let (index, _) = open(files, Some(&index.manifest())).unwrap();
    let live: Vec<_> =
        model.iter().filter_map(|(key, value)| Some((key.to_vec(), (*value)?.to_vec()))).collect();
    for _ in 0..2 {
        assert_eq!(scan(&index, b"").unwrap(), live);
        for (key, value) in &model {
            assert_eq!(block_on(index.get(TREE, key)).unwrap().as_deref(), *value);
        }
        merge(&index).unwrap();
    }
}

fn scan(index: &Index, prefix: &[u8]) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let (mut scan, mut entries) = (index.scan(TREE, prefix, prefix), Vec::<(Vec<u8>, _)>::new());
    while let Some((key, value)) = block_on(scan.next())? {
        assert!(key.starts_with(prefix) && entries.last().is_none_or(|(last, _)| **last < *key));
        entries.push((key.to_vec(), value.to_vec()));
    }
    Ok(entries)
}

async fn walk(index: &Index) -> Result<()> {
    let (mut heads, mut last) = (index.heads(TOPIC, b"t/", None), Vec::new());
    while let Some((key, _)) = heads.next().await? {
        assert!(key.starts_with(b"t/") && *std::mem::replace(&mut last, key.to_vec()) < *key);
    }
    let mut histories = index.histories(TOPIC, b"");
    while histories.next().await?.is_some() {}
    Ok(())
}

fn flush(index: &Index) {
    index.freeze();
    block_on(index.flush()).unwrap();
}

fn merge(index: &Index) -> Result<()> {
    index.sweep_keys();
    index.sweep(TREE);
    for _ in 0..1000 {
        if !index.wants_compaction() {
            return Ok(());
        }
        block_on(index.compact(&Memory::default()))?;
    }
    panic!("compaction never ends");
}

fn open(files: Files, manifest: Option<&[u8]>) -> Result<(Index, Memory)> {
    let memory = Memory(Rc::new(RefCell::new(files)));
    let budget = Budget { memtable: 64 << 10, heads: 0, cache: 32 << 10 };
    Ok((Index::open(Rc::new(memory.clone()), budget, manifest)?, memory))
}

#[derive(Clone, Default)]
struct Memory(Rc<RefCell<Files>>);

impl Storage for Memory {
    fn read(&self, table: TableId, position: u64, len: usize) -> Io<'_, Vec<u8>> {
        let files = self.0.borrow();
        let bytes = files.get(&table).and_then(|file| file.get(position as usize..)?.get(..len));
        Box::pin(std::future::ready(
            bytes.map(<[u8]>::to_vec).ok_or_else(|| Error::damaged("cut short")),
        ))
    }

    fn create(&self, table: TableId) -> Io<'_, Box<dyn TableSink>> {
        self.0.borrow_mut().insert(table, Vec::new());
        Box::pin(async move { Ok(Box::new(Sink(self.clone(), table)) as _) })
    }

    fn salt(&self) -> u64 {
        1
    }

    fn pause(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn release(&self, table: TableId) {
        self.0.borrow_mut().remove(&table);
    }
}

impl Liveness for Memory {
    fn topic(&self, _: TopicId) -> bool {
        true
    }

    fn entry(&self, _: Tree, _: &[u8], _: &[u8]) -> bool {
        true
    }
}

struct Sink(Memory, TableId);

impl TableSink for Sink {
    fn write<'a>(&'a mut self, bytes: &'a [u8]) -> Io<'a, ()> {
        self.0.0.borrow_mut().entry(self.1).or_default().extend_from_slice(bytes);
        Box::pin(async { Ok(()) })
    }

    fn finish(self: Box<Self>) -> Io<'static, ()> {
        Box::pin(async { Ok(()) })
    }
}
