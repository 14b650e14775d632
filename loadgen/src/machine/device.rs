//! The disk with nothing in front of it: the baseline that a broker is held against.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use io_uring::{IoUring, opcode, types::Fd};
use rustix::fs::OFlags;

/// The size of each read and write.
pub const BLOCK_BYTES: usize = 4096;
const SLOTS: usize = 256;
const DEPTHS: [usize; 4] = [32, 64, 128, SLOTS];

/// The random reads made at each of several queue depths, and the time that they took.
#[derive(Default)]
pub struct ReadRates([(u64, Duration); DEPTHS.len()]);

impl ReadRates {
    /// The reads a second at the best depth.
    pub fn best(&self) -> f64 {
        self.0.iter().map(|(reads, time)| *reads as f64 / time.as_secs_f64()).fold(0.0, f64::max)
    }
}

/// A file of written space, for direct reads and durable direct writes.
pub struct Device {
    file: File,
    blocks: u64,
    next_write: u64,
    ring: IoUring,
    /// Leaked if an error leaves requests with the kernel, which may still fill it.
    memory: Vec<u8>,
    /// Where in `memory` the first aligned block starts.
    first_slot: usize,
    in_flight: usize,
}

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

impl Device {
    /// Writes at least `bytes` of random data to a new file at `path`.
    pub fn create(path: &Path, bytes: u64) -> io::Result<Self> {
        let flags = (OFlags::DIRECT | OFlags::DSYNC).bits().cast_signed();
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(true)
            .custom_flags(flags)
            .open(path)?;
        let mut memory = vec![0; (SLOTS + 1) * BLOCK_BYTES];
        let first_slot = memory.as_ptr().align_offset(BLOCK_BYTES);
        let chunk = &mut memory[first_slot..][..SLOTS * BLOCK_BYTES];
        let mut written = 0;
        while written < bytes.max(1) {
            fastrand::fill(chunk);
            file.write_all_at(chunk, written)?;
            written += chunk.len() as u64;
        }
        let (blocks, ring) = (written / BLOCK_BYTES as u64, IoUring::new(SLOTS as u32)?);
        Ok(Self { file, blocks, next_write: 0, ring, memory, first_slot, in_flight: 0 })
    }

    /// Makes `bytes` durable in the next block, asleep in the system call meanwhile.
    pub fn write_parked(&mut self, bytes: &[u8]) -> io::Result<()> {
        let block = self.stage(bytes);
        let staged = &self.memory[self.first_slot..][..BLOCK_BYTES];
        self.file.write_all_at(staged, block * BLOCK_BYTES as u64)
    }

    /// Makes `bytes` durable in the next block, polling for the completion meanwhile.
    pub fn write_spinning(&mut self, bytes: &[u8]) -> io::Result<()> {
        let block = self.stage(bytes);
        self.push(Direction::Write, 0, block);
        self.ring.submit()?;
        while self.completed()?.is_none() {
            std::hint::spin_loop();
        }
        Ok(())
    }

    /// Reads random blocks for `trial` at each queue depth, and adds that to `rates`.
    pub fn read_at_random(&mut self, trial: Duration, rates: &mut ReadRates) -> io::Result<()> {
        for (depth, total) in DEPTHS.into_iter().zip(&mut rates.0) {
            let (reads, time) = self.read_at_depth(depth, trial)?;
            *total = (total.0 + reads, total.1 + time);
        }
        Ok(())
    }

    fn read_at_depth(&mut self, depth: usize, trial: Duration) -> io::Result<(u64, Duration)> {
        let (start, mut reads) = (Instant::now(), 0_u64);
        for slot in 0..depth {
            self.push(Direction::Read, slot, fastrand::u64(..self.blocks));
        }
        while self.in_flight > 0 {
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let go_on = start.elapsed() < trial;
            while let Some(slot) = self.completed()? {
                reads += 1;
                if go_on {
                    self.push(Direction::Read, slot, fastrand::u64(..self.blocks));
                }
            }
        }
        Ok((reads, start.elapsed()))
    }

    /// Copies `bytes` to the first slot, and gives the block to write it to.
    fn stage(&mut self, bytes: &[u8]) -> u64 {
        assert_eq!(self.in_flight, 0, "the device was used after an error");
        self.memory[self.first_slot..][..BLOCK_BYTES][..bytes.len()].copy_from_slice(bytes);
        self.next_write = (self.next_write + 1) % self.blocks;
        self.next_write
    }

    #[expect(unsafe_code, reason = "io_uring takes buffers by pointer")]
    fn push(&mut self, direction: Direction, slot: usize, block: u64) {
        assert!(slot < SLOTS);
        let buffer = self.memory.as_mut_ptr().wrapping_add(self.first_slot + slot * BLOCK_BYTES);
        let (fd, length) = (Fd(self.file.as_raw_fd()), BLOCK_BYTES as u32);
        let offset = block * BLOCK_BYTES as u64;
        let request = match direction {
            Direction::Read => opcode::Read::new(fd, buffer, length).offset(offset).build(),
            Direction::Write => opcode::Write::new(fd, buffer, length).offset(offset).build(),
        };
        // SAFETY: the slot lies within `memory`, which never moves. While a request is in
        // flight `stage` refuses to touch it, and `drop` does not free it.
        unsafe { self.ring.submission().push(&request.user_data(slot as u64)) }
            .expect("the ring has an entry for each slot");
        self.in_flight += 1;
    }

    /// The slot of a request that has finished, if one has.
    fn completed(&mut self) -> io::Result<Option<usize>> {
        let Some(done) = self.ring.completion().next() else { return Ok(None) };
        self.in_flight -= 1;
        match usize::try_from(done.result()) {
            Ok(BLOCK_BYTES) => Ok(Some(done.user_data() as usize)),
            Ok(_) => Err(io::Error::other("the disk moved less than a block")),
            Err(_) => Err(io::Error::from_raw_os_error(-done.result())),
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.in_flight > 0 {
            std::mem::take(&mut self.memory).leak();
        }
    }
}
