//! Bad bytes give errors that name their table, and never a panic or a wrong answer.

use futures_lite::future::block_on;
use strandlog_index::{TableId, verify_table};
use strandlog_model::bytes::Reader;
use strandlog_model::codec::Coding;
use strandlog_model::file::{HEADER_BYTES, Header, Kind};
use strandlog_model::{ErrorKind, Result, Version};

use crate::{ROOMY, Rig, TOPIC, TREE, Wanted, key};

fn sample() -> Rig {
    let rig = Rig::new(ROOMY);
    rig.fill((0..900).map(|number| number % 300));
    (0..300).for_each(|number| rig.put(TREE, &key(number), &[7; 60]));
    rig.save();
    rig
}

/// Reads by every path, and describes what came.
async fn read_all(rig: &Rig) -> Result<String> {
    let mut seen = String::new();
    for key in [0, 150, 299].map(key) {
        seen += &format!("{:?}", rig.head(TOPIC, &key).await?);
        seen += &format!("{:?}", rig.history(TOPIC, &key, Version(2), 9).await?);
        seen += &format!("{:?}", rig.get(TREE, &key).await?);
    }
    let (mut heads, mut histories) = (rig.heads(TOPIC, b"", None), rig.histories(TOPIC, b""));
    let (mut scan, mut count) = (rig.scan(TREE, b"", b""), 0);
    while heads.next().await?.is_some()
        | histories.next().await?.is_some()
        | scan.next().await?.is_some()
    {
        count += 1;
    }
    Ok(format!("{seen} {count}"))
}

fn pick(rig: &Rig, rng: &mut fastrand::Rng) -> (TableId, Vec<u8>) {
    let table = rng.choice(rig.tables()).unwrap();
    (table, rig.files.finished.borrow()[&table].clone())
}

#[test]
fn a_flipped_bit_is_reported_or_was_never_needed() {
    let (rig, mut rng) = (sample(), fastrand::Rng::with_seed(1));
    let (expected, mut reported) = (block_on(read_all(&rig)).unwrap(), 0);
    for _ in 0..200 {
        let (table, mut file) = pick(&rig, &mut rng);
        let summary = verify_table(&file, &Coding::PLAIN).unwrap();
        assert_eq!((summary.id, summary.entries), (table, 300));
        file[rng.usize(..summary.bytes as usize)] ^= 1 << rng.u8(..8);
        assert_eq!(verify_table(&file, &Coding::PLAIN).unwrap_err().kind(), ErrorKind::Damaged);
        let sound = rig.files.finished.borrow_mut().insert(table, file).unwrap();
        match block_on(read_all(&rig.reopen(ROOMY))) {
            Ok(seen) => assert_eq!(seen, expected),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Damaged);
                assert!(error.message().starts_with(&format!("index table {table}: ")), "{error}");
                reported += 1;
            }
        }
        rig.files.finished.borrow_mut().insert(table, sound);
    }
    assert!(reported > 180, "{reported}");
}

/// Changes a few bytes of one block, and gives it a checksum that holds.
fn forge(file: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let header = Header::decode(file, Kind::Table).unwrap();
    let (mut rest, mut blocks) = (Reader::new(&file[HEADER_BYTES..]), Vec::new());
    while let Ok(block) =
        header.take_block(&Coding::PLAIN, (file.len() - rest.rest().len()) as u64, &mut rest)
    {
        blocks.push(block.to_vec());
    }
    let block = rng.choice(&mut blocks).unwrap();
    for _ in 0..rng.u8(1..4) {
        let len = block.len();
        let place = [rng.usize(..len), rng.usize(..len.min(24)), len - rng.usize(1..9)];
        block[place[rng.usize(..3)]] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
    }
    let mut forged = header.encode().to_vec();
    blocks.iter().for_each(|block| {
        header.put_block(&Coding::PLAIN, forged.len() as u64, block, &mut forged)
    });
    forged
}

#[test]
fn forged_blocks_cause_no_panic() {
    let (sound, mut rng, mut refused) = (sample(), fastrand::Rng::with_seed(2), 0);
    for _ in 0..500 {
        let (table, file) = pick(&sound, &mut rng);
        let rig = Rig::open(Default::default(), ROOMY, Some(&sound.manifest())).unwrap();
        rig.files.held.replace(sound.files.held.borrow().clone());
        rig.files.finished.replace(sound.files.finished.borrow().clone());
        rig.files.finished.borrow_mut().insert(table, forge(&file, &mut rng));
        let read = block_on(read_all(&rig)).map(drop);
        rig.sweep_keys();
        rig.sweep(TREE);
        let compacted = (0..3).try_for_each(|_| block_on(rig.compact(&Wanted)));
        for error in [read, compacted].into_iter().filter_map(Result::err) {
            assert!(matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported));
            assert!(error.message().starts_with(&format!("index table {table}: ")), "{error}");
            refused += 1;
        }
        assert_eq!(rig.reopen(ROOMY).tables(), rig.tables());
    }
    assert!(refused > 200, "{refused}");
}

#[test]
fn a_cut_manifest_is_refused_and_a_changed_one_causes_no_panic() {
    let rig = sample();
    let open = |manifest: &[u8]| Rig::open(rig.files.clone(), ROOMY, Some(manifest));
    for place in 0..rig.manifest().len() {
        let mut manifest = rig.manifest();
        assert_eq!(open(&manifest[..place]).err().unwrap().kind(), ErrorKind::Damaged);
        manifest[place] ^= 0x55;
        if let Err(error) = open(&manifest).and_then(|rig| block_on(read_all(&rig))) {
            assert!(matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported));
        }
    }
}
