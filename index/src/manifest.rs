//! The manifest: which tables make up each tree.
//!
//! It has no checksum of its own, since it is stored within a checkpoint.

use std::collections::BTreeSet;
use std::rc::Rc;

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Result};

use crate::entry::check_flags;
use crate::run::{Run, Runs};
use crate::store::Store;
use crate::table::{Layout, Table};
use crate::{Index, TableId, Tree};

/// The runs of every tree, by its number.
pub(crate) type Forest = [Runs; Tree::COUNT];

impl Index {
    /// Has an empty index name its tables from `first` on, so that it can grow beside an old one.
    pub fn number_tables_from(&self, first: TableId) {
        self.store.next_table.set(first);
    }
}

pub(crate) fn empty() -> Forest {
    std::array::from_fn(|_| Runs::default())
}

pub(crate) fn encode(forest: &Forest, next_table: TableId) -> Vec<u8> {
    let mut out = Vec::new();
    // Flags, each of which will announce a field after the last tree.
    out.put_varint(0);
    out.put_varint(next_table.0);
    let trees = || Tree::all().zip(forest).filter(|(_, runs)| !runs.0.is_empty());
    out.put_varint(trees().count() as u64);
    for (tree, runs) in trees() {
        out.put_u8(tree.0);
        out.put_varint(runs.0.len() as u64);
        for run in runs.0.iter() {
            out.put_varint(run.tables.len() as u64);
            run.tables.iter().for_each(|table| table.layout.encode(&mut out));
        }
    }
    out
}

/// Also tells `store` the next table's id.
pub(crate) fn decode(bytes: &[u8], store: &Rc<Store>) -> Result<Forest> {
    let mut fields = Reader::new(bytes);
    check_flags(fields.varint()?)?;
    let next_table = TableId(fields.varint()?);
    let (mut forest, mut ids) = (empty(), BTreeSet::new());
    for _ in 0..fields.varint()? {
        let tree = fields.u8()?;
        let Some(place) = forest.get_mut(usize::from(tree)).filter(|runs| runs.0.is_empty()) else {
            return Err(Error::damaged(format!("tree {tree} is unknown or named twice")));
        };
        let mut runs = Vec::new();
        for _ in 0..fields.varint()? {
            runs.extend(decode_run(&mut fields, store)?);
        }
        *place = Runs(runs.into());
    }
    for id in forest.iter().flat_map(Runs::tables).map(|table| table.layout.id()) {
        if id >= next_table || !ids.insert(id) {
            return Err(Error::damaged(format!("table {id} is named twice or not yet made")));
        }
    }
    if !fields.is_empty() || next_table.0 > u64::MAX / 2 {
        return Err(Error::damaged("it holds more than a manifest can"));
    }
    for table in forest[Tree::HISTORY.number()].tables() {
        store.storage.note_history(table.layout.id());
    }
    store.next_table.set(next_table);
    Ok(forest)
}

fn decode_run(fields: &mut Reader<'_>, store: &Rc<Store>) -> Result<Option<Run>> {
    let mut tables: Vec<Rc<Table>> = Vec::new();
    for _ in 0..fields.varint()? {
        let layout = Layout::decode(fields)?;
        if tables.last().is_some_and(|before| before.layout.last_key >= layout.first_key) {
            return Err(Error::damaged(format!("table {} overlaps the one before", layout.id)));
        }
        tables.push(Rc::new(Table::new(store.clone(), layout)));
    }
    Ok(Run::new(tables))
}
