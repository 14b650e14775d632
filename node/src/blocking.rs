//! A disk and a runtime that simply block, for work on a stopped server's files.
//!
//! They need no io_uring, so a directory can be checked wherever it can be read.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{Advice, OFlags, fadvise};
use rustix::io::Errno;
use strandlog_engine::host::{Buffer, Bytes, Disk, File, Io, Mode, PAGE, Priority, Runtime};
use strandlog_model::Timestamp;
use strandlog_model::codec::Coding;

type Task = Pin<Box<dyn Future<Output = ()>>>;

fn done<'a, T: 'a>(result: io::Result<T>) -> Io<'a, T> {
    Box::pin(std::future::ready(result))
}

pub(crate) struct BlockingDisk {
    pub path: PathBuf,
    pub coding: Coding,
    /// Hears of the bytes that are read.
    pub progress: Rc<dyn Fn(u64)>,
}

struct Heap(Vec<u8>);

impl AsRef<[u8]> for Heap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Heap {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Buffer for Heap {
    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

impl Disk for BlockingDisk {
    fn buffer(&self, len: usize) -> Rc<dyn Buffer> {
        Rc::new(Heap(vec![0; len]))
    }

    fn open<'a>(&'a self, name: &'a str, mode: Mode) -> Io<'a, Rc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).mode(0o640);
        match mode {
            Mode::Read => &mut options,
            Mode::Create => options.write(true).create(true).truncate(true),
            Mode::Commit => {
                options.write(true).create(true).custom_flags(OFlags::DSYNC.bits() as i32)
            }
        };
        let progress = self.progress.clone();
        done(options.open(self.path.join(name)).map(|file| {
            // What counts is what the device holds, and not what an earlier reader left in the cache.
            fadvise(&file, 0, None, Advice::DontNeed).ok();
            Rc::new(BlockingFile { file, progress }) as Rc<dyn File>
        }))
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        done(match fs::read_dir(&self.path) {
            // Its files are then reported as missing.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| {
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
            }),
        })
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        done(fs::rename(self.path.join(from), self.path.join(to)))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        done(fs::remove_file(self.path.join(name)))
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        done(fs::File::open(&self.path).and_then(|directory| directory.sync_all()))
    }

    fn describe(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn coding(&self) -> Coding {
        self.coding.clone()
    }
}

struct BlockingFile {
    file: fs::File,
    progress: Rc<dyn Fn(u64)>,
}

/// Fills `bytes` from `position` on, and says how many there were. A page that
/// the device cannot read comes as zeros, and so is damage like any other.
fn read_past_bad_pages(
    read_at: impl Fn(&mut [u8], u64) -> io::Result<usize>,
    bytes: &mut [u8],
    position: u64,
) -> io::Result<usize> {
    let is_bad = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::IO);
    match read_at(bytes, position) {
        Err(error) if is_bad(&error) => {
            let page = &mut bytes[..PAGE];
            // A second try, and of one page only: the fault may lie further on.
            read_at(page, position).or_else(|error| {
                page.fill(0);
                if is_bad(&error) { Ok(PAGE) } else { Err(error) }
            })
        }
        read => read,
    }
}

impl File for BlockingFile {
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        let mut bytes = vec![0; len.max(PAGE)];
        let read =
            read_past_bad_pages(|bytes, at| self.file.read_at(bytes, at), &mut bytes, position);
        done(read.map(|read| {
            (self.progress)(read as u64);
            bytes.truncate(read.min(len));
            Box::new(bytes) as Bytes
        }))
    }

    fn write(&self, position: u64, buffer: Rc<dyn Buffer>) -> Io<'_, usize> {
        let bytes = (*buffer).as_ref();
        done(self.file.write_all_at(bytes, position).map(|()| bytes.len()))
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        done(
            rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, len)
                .map_err(Into::into),
        )
    }

    fn truncate(&self, len: u64) -> Io<'_, ()> {
        done(self.file.set_len(len))
    }

    fn sync(&self) -> Io<'_, ()> {
        done(self.file.sync_data())
    }

    fn size(&self) -> Io<'_, u64> {
        done(self.file.metadata().map(|facts| facts.len()))
    }
}

pub(crate) struct BlockingRuntime(pub Instant);

impl Runtime for BlockingRuntime {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn uptime(&self) -> Duration {
        self.0.elapsed()
    }

    fn random(&self) -> u64 {
        getrandom::u64().expect("Linux has getrandom")
    }

    fn sleep(&self, span: Duration) -> Task {
        Box::pin(async move { std::thread::sleep(span) })
    }

    fn pause(&self) -> Task {
        Box::pin(async {})
    }

    fn spawn(&self, _: Priority, _: Task) {
        unreachable!("a check or a repair starts no task")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_the_device_cannot_read_costs_only_itself() {
        let device = |bytes: &mut [u8], at: u64| {
            bytes.fill(7);
            let touches_second_page = at < 2 * PAGE as u64 && at as usize + bytes.len() > PAGE;
            if touches_second_page { Err(Errno::IO.into()) } else { Ok(bytes.len()) }
        };
        let (mut bytes, mut at) = (vec![1; 4 * PAGE], 0);
        while at < bytes.len() {
            at += read_past_bad_pages(device, &mut bytes[at..], at as u64).unwrap();
        }
        assert!(bytes == [[7; PAGE], [0; PAGE], [7; PAGE], [7; PAGE]].concat());
    }
}
