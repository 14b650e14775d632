//! What a start loads: the identity, the catalog, and the checkpoint with its
//! manifest and with what the engine keeps in the tables that it names.

#![no_main]

use std::sync::LazyLock;

use strandlog_engine::catalog::{Catalog, Change};
use strandlog_fuzz::host::Host;
use strandlog_fuzz::sample::{REPAIR, Running, SAMPLE};
use strandlog_fuzz::{input, seal, tour};
use strandlog_model::codec::Coding;
use strandlog_model::file::{Header, Kind};
use strandlog_model::limits;

const IDENTITY: u8 = 0xff;
const CATALOG: u8 = 0xfe;
/// The input is a whole file, header and all.
const UNSEALED: u8 = 0xfd;

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| SAMPLE.names(&["checkpoint", ".table"]));

libfuzzer_sys::fuzz_target!(init: input::plant("checkpoints", seeds()), |input: &[u8]| {
    let Some((&case, rest)) = input.split_first() else { return };
    match case {
        IDENTITY => identity(&sealed(Kind::Identity, rest)),
        CATALOG => catalog(&sealed(Kind::Catalog, rest)),
        UNSEALED => [identity, catalog].into_iter().for_each(|parse| parse(rest)),
        _ => SAMPLE.try_sealed(case, NAMES[usize::from(case % REPAIR) % NAMES.len()], rest),
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let later = [Change::DeleteGroup { tenant: 0.into(), name: "h".into() }];
    let commits = [json(&SAMPLE.catalog), Vec::new(), serde_json::to_vec(&later).unwrap()];
    let (identity, catalog) =
        (input::join(IDENTITY, &[br#"{"name":"a1","shards":2}"#]), input::join(CATALOG, &commits));
    assert_eq!(strandlog_node::fuzzing::shards(&sealed(Kind::Identity, &identity[1..])), Ok(2));
    let file = sealed(Kind::Catalog, &catalog[1..]);
    assert!(strandlog_node::fuzzing::catalog(&file).is_ok());
    let files = NAMES.iter().enumerate().map(|(case, name)| SAMPLE.seed(case, name));
    let repaired = input::join(REPAIR, &seal::unseal(&SAMPLE.files[NAMES[0]]));
    files.chain([repaired, identity, catalog, input::join(UNSEALED, &[file])]).collect()
}

fn sealed(kind: Kind, pieces: &[u8]) -> Vec<u8> {
    seal::seal(&Header::plain(kind, 1).encode(), &input::split(pieces))
}

fn json(catalog: &Catalog) -> Vec<u8> {
    serde_json::to_vec(&catalog.changes().collect::<Vec<_>>()).unwrap()
}

fn identity(file: &[u8]) {
    if let Ok(shards) = strandlog_node::fuzzing::shards(file) {
        assert!((1..=limits::SHARDS).contains(&shards.into()));
    }
}

fn catalog(file: &[u8]) {
    let Ok(catalog) = strandlog_node::fuzzing::catalog(file) else { return };
    let rewritten = Header::plain(Kind::Catalog, 2).wrap(&Coding::PLAIN, &json(&catalog));
    assert_eq!(json(&strandlog_node::fuzzing::catalog(&rewritten).unwrap()), json(&catalog));
    if let Ok(running) = Running::open(Host::new(SAMPLE.files.clone(), 1000), &catalog, 32 << 10) {
        tour::all(&running);
    }
}
