//! The disk's raw speed: direct I/O of 1 MiB at a time, from the start of a file to its end.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, OFlags, fallocate};
use strandlog_loadgen::machine::BLOCK_BYTES;

use super::run::Access;
use super::sample::Sample;

/// The chunks that each depth moves at full size.
pub const CHUNKS: u64 = 512;
const CHUNK_BYTES: usize = 1 << 20;
/// The requests in flight. Each depth has a file of its own, and the best counts.
const DEPTHS: [usize; 3] = [1, 4, 16];
/// In this order, each leaves the file as the next needs it, or needs a new one.
const ACCESSES: [Access; 4] =
    [Access::WriteAllocated, Access::Overwrite, Access::Read, Access::WriteDurably];

/// Measures each access on files of `chunks` in `dir`.
pub fn measure(dir: &Path, chunks: u64) -> Result<[(Access, Sample); 4]> {
    let mut best = ACCESSES.map(|access| (access, Sample::default()));
    for depth in DEPTHS {
        let mut try_depth = || {
            let mut file = allocate(&dir.join(format!("depth-{depth}")), chunks, OFlags::DIRECT)?;
            best.iter_mut().try_for_each(|(access, best)| {
                if *access == Access::WriteDurably {
                    let path = dir.join(format!("durable-{depth}"));
                    file = allocate(&path, chunks, OFlags::DIRECT | OFlags::DSYNC)?;
                }
                let speed = bytes_per_second(&file, chunks, *access, depth)?;
                best.bytes_per_second = best.bytes_per_second.max(speed);
                io::Result::Ok(())
            })
        };
        try_depth().with_context(|| format!("cannot use {} with direct I/O", dir.display()))?;
    }
    Ok(best)
}

fn allocate(path: &Path, chunks: u64, flags: OFlags) -> io::Result<File> {
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create_new(true)
        .custom_flags(flags.bits().cast_signed())
        .open(path)?;
    fallocate(&file, FallocateFlags::empty(), 0, chunks * CHUNK_BYTES as u64)?;
    file.sync_all().map(|()| file)
}

fn bytes_per_second(file: &File, chunks: u64, access: Access, depth: usize) -> io::Result<f64> {
    let mut memory = vec![0; depth * CHUNK_BYTES + BLOCK_BYTES];
    fastrand::fill(&mut memory);
    let aligned = memory.as_ptr().align_offset(BLOCK_BYTES);
    let (next, start) = (AtomicU64::new(0), Instant::now());
    let work = |buffer: &mut [u8]| loop {
        let chunk = next.fetch_add(1, Relaxed);
        match access {
            _ if chunk >= chunks => return io::Result::Ok(()),
            Access::Read => file.read_exact_at(buffer, chunk * CHUNK_BYTES as u64)?,
            _ => file.write_all_at(buffer, chunk * CHUNK_BYTES as u64)?,
        }
    };
    std::thread::scope(|scope| {
        let buffers = memory[aligned..].chunks_exact_mut(CHUNK_BYTES);
        let threads: Vec<_> = buffers.map(|buffer| scope.spawn(|| work(buffer))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("the work cannot panic"))
    })?;
    if access != Access::Read {
        file.sync_data()?;
    }
    Ok((chunks * CHUNK_BYTES as u64) as f64 / start.elapsed().as_secs_f64())
}
