//! Where an endpoint keeps its objects. None of them is durable.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use strandlog_model::Result;
use strandlog_model::sync::lock;
use tempfile::{NamedTempFile, TempPath};

use crate::machine::Scratch;

/// The most that is taken in before the load, whose core this shares, gets a turn.
const PIECE: u64 = 64 << 10;

/// The objects of one bucket.
pub struct Objects {
    named: Mutex<BTreeMap<String, Arc<Object>>>,
    /// Where they are, if not in memory.
    files: Option<Scratch>,
}

/// The bytes of one object.
pub enum Object {
    Memory(Vec<u8>),
    File(TempPath, u64),
}

impl Objects {
    /// None yet. They go to a new directory under `dir`, or else stay in memory.
    pub fn new(dir: Option<&Path>) -> Result<Self> {
        Ok(Self { named: Mutex::default(), files: dir.map(Scratch::inside).transpose()? })
    }

    /// Each under its name.
    pub fn named(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Object>>> {
        lock(&self.named)
    }

    /// Takes `len` bytes of `input` as an object that has no name yet.
    pub fn receive(&self, input: &mut impl Read, len: u64) -> io::Result<Object> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len as usize)?;
        while let left @ 1.. = len - bytes.len() as u64 {
            if input.by_ref().take(left.min(PIECE)).read_to_end(&mut bytes)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            std::thread::yield_now();
        }
        let Some(files) = &self.files else { return Ok(Object::Memory(bytes)) };
        let mut file = NamedTempFile::new_in(files.path())?;
        file.write_all(&bytes)?;
        Ok(Object::File(file.into_temp_path(), len))
    }
}

impl Object {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, len) => *len,
        }
    }

    pub fn send(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Memory(bytes) => out.write_all(bytes),
            Self::File(path, _) => io::copy(&mut File::open(path)?, out).map(drop),
        }
    }
}
