//! The real disk and runtime: glommio, on io_uring.

#![expect(clippy::disallowed_methods, reason = "this is where the real clock and randomness enter")]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};
use std::{io, rc::Rc};

use futures_lite::future::or;
use futures_util::future::LocalBoxFuture;
use glommio::io::{BufferedFile, Directory, DmaBuffer, DmaFile, OpenOptions, PollableFd};
use glommio::timer::sleep;
use glommio::{GlommioError, Latency, Shares, TaskQueueHandle};
use strandlog_model::Timestamp;
use strandlog_model::codec::Coding;

use crate::host::{Buffer, Bytes, Disk, File, Io, Mode, Priority, READ_FILES, Runtime};

/// A directory on a real file system, used from a glommio executor.
pub struct UringDisk {
    path: PathBuf,
    /// Kept open, so that a sync needs no file descriptor that may be lacking.
    directory: Directory,
    direct: Cell<bool>,
    read_files: Cell<usize>,
    coding: RefCell<Coding>,
}

impl UringDisk {
    /// Opens the existing directory `path`.
    pub async fn open(path: PathBuf) -> io::Result<Self> {
        // glommio cannot open a relative path.
        let path = std::path::absolute(path)?;
        let directory = Directory::open(&path).await.map_err(plain)?;
        let (direct, read_files) = (Cell::new(true), Cell::new(READ_FILES));
        Ok(Self { path, directory, direct, read_files, coding: RefCell::default() })
    }

    /// Has the shard that opens it keep at most `files` open for reading.
    pub fn limit_read_files(&self, files: usize) {
        self.read_files.set(files);
    }

    /// Has the shard that opens it pass every block through `coding`.
    pub fn use_coding(&self, coding: Coding) {
        self.coding.replace(coding);
    }
}

impl Disk for UringDisk {
    fn buffer(&self, len: usize) -> Rc<dyn Buffer> {
        Rc::new(glommio::allocate_dma_buffer_global(len))
    }

    fn open<'a>(&'a self, name: &'a str, mode: Mode) -> Io<'a, Rc<dyn File>> {
        Box::pin(async move {
            let path = self.path.join(name);
            let mut options = OpenOptions::new();
            options.read(true).mode(0o640);
            match mode {
                Mode::Read => &mut options,
                Mode::Create => options.write(true).create(true).truncate(true),
                Mode::Commit => options.write(true).create(true).custom_flags(libc::O_DSYNC),
            };
            if self.direct.get() {
                match options.dma_open(&path).await.map_err(plain) {
                    Ok(file) => return Ok(Rc::new(file) as Rc<dyn File>),
                    Err(error) if error.kind() != io::ErrorKind::InvalidInput => return Err(error),
                    Err(_) if self.direct.replace(false) => tracing::warn!(
                        "{} has no direct I/O; using the page cache, which is as safe but slower",
                        self.path.display()
                    ),
                    Err(_) => {}
                }
            }
            Ok(Rc::new(options.buffered_open(&path).await.map_err(plain)?) as Rc<dyn File>)
        })
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        let names = std::fs::read_dir(&self.path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        Box::pin(async { names })
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        let (from, to) = (self.path.join(from), self.path.join(to));
        Box::pin(glommio::executor().spawn_blocking(|| std::fs::rename(from, to)))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        let path = self.path.join(name);
        Box::pin(glommio::executor().spawn_blocking(|| std::fs::remove_file(path)))
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        Box::pin(async { self.directory.sync().await.map_err(plain) })
    }

    fn describe(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn read_files(&self) -> usize {
        self.read_files.get()
    }

    fn coding(&self) -> Coding {
        self.coding.borrow().clone()
    }
}

impl Buffer for DmaBuffer {
    fn truncate(&mut self, len: usize) {
        self.trim_to_size(len);
    }
}

/// Implements [`File`] for one of glommio's files, which differ in how they read and write.
macro_rules! file {
    ($type:ty, $read:ident, |$file:ident, $position:ident, $buffer:ident| $write:expr) => {
        impl File for $type {
            fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
                Box::pin(async move {
                    Ok(Box::new(self.$read(position, len).await.map_err(plain)?) as Bytes)
                })
            }

            fn write(&self, $position: u64, $buffer: Rc<dyn Buffer>) -> Io<'_, usize> {
                let $file = self;
                Box::pin(async move { $write.await.map_err(plain) })
            }

            fn allocate(&self, len: u64) -> Io<'_, ()> {
                Box::pin(async move {
                    match self.pre_allocate(len, false).await.map_err(plain) {
                        // Such a file system reports a full disk at the write.
                        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(()),
                        result => result,
                    }
                })
            }

            fn truncate(&self, len: u64) -> Io<'_, ()> {
                Box::pin(async move { <$type>::truncate(self, len).await.map_err(plain) })
            }

            fn sync(&self) -> Io<'_, ()> {
                Box::pin(async { self.fdatasync().await.map_err(plain) })
            }

            fn size(&self) -> Io<'_, u64> {
                Box::pin(async { self.file_size().await.map_err(plain) })
            }
        }
    };
}

file!(DmaFile, read_at_aligned, |file, position, buffer| {
    let buffer = (buffer as Rc<dyn Any>).downcast().expect("a disk writes only its own buffers");
    file.write_rc_at(buffer, position)
});
file!(BufferedFile, read_at, |file, position, buffer| {
    file.write_at((*buffer).as_ref().to_vec(), position)
});

/// The system's own error, without glommio's wording around it.
fn plain(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::IoError(source) | GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}

/// How long tasks run before the core looks for finished I/O.
const TIME_SLICE: Duration = Duration::from_micros(200);

/// The glommio executor of the calling thread.
///
/// It does its own time slicing. If glommio's preemption timer fires just before
/// a round of tasks, which takes only a descheduled thread, glommio takes that
/// for idleness and sleeps with tasks still runnable.
pub struct UringRuntime {
    started: Instant,
    foreground: TaskQueueHandle,
    background: TaskQueueHandle,
    slice: Rc<Slice>,
}

struct Slice {
    ends: Cell<Instant>,
    /// Always writable, so waiting for that takes exactly one turn of the reactor.
    ready: PollableFd<io::PipeWriter>,
    _reader: io::PipeReader,
}

impl UringRuntime {
    /// The preemption timer to build the executor with: one that never fires.
    pub const PREEMPT_TIMER: Duration = Duration::from_secs(30 * 24 * 3600);

    /// Takes the current task queue as the foreground, and adds one for upkeep.
    pub fn on_this_executor() -> io::Result<Self> {
        let (executor, (_reader, writer)) = (glommio::executor(), io::pipe()?);
        let (started, ready) = (Instant::now(), PollableFd::new(writer).map_err(plain)?);
        // The timer that ends a sleep can play the same trick. With one always set, that costs
        // a delay and not a hang; the later one is for when it is this task that is left waiting.
        glommio::spawn_local(async {
            loop {
                or(sleep(Duration::from_secs(1)), sleep(Duration::from_secs(60))).await;
            }
        })
        .detach();
        Ok(Self {
            started,
            foreground: executor.current_task_queue(),
            background: executor.create_task_queue(
                Shares::Static(400),
                Latency::NotImportant,
                "upkeep",
            ),
            slice: Rc::new(Slice { ends: Cell::new(started), ready, _reader }),
        })
    }

    /// Lets every other task that can run have a turn, also those whose I/O has just finished.
    pub async fn next_round(&self) {
        self.slice.ready.writable().await.ok();
    }
}

impl Runtime for UringRuntime {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    fn random(&self) -> u64 {
        getrandom::u64().expect("a kernel with io_uring has getrandom")
    }

    fn sleep(&self, span: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(sleep(span))
    }

    fn pause(&self) -> LocalBoxFuture<'static, ()> {
        let paused = Instant::now();
        if paused < self.slice.ends.get() {
            // It has no size, so this allocates nothing.
            return Box::pin(std::future::poll_fn(|_| Poll::Ready(())));
        }
        let (slice, background) = (self.slice.clone(), self.background);
        Box::pin(async move {
            slice.ready.writable().await.ok();
            // The foreground takes a whole batch at a time. Upkeep that could not
            // keep pace with that would leave every append more tables to ask.
            let is_upkeep = glommio::executor().current_task_queue() == background;
            let owed = if is_upkeep { paused.elapsed() / 2 } else { Duration::ZERO };
            slice.ends.set(Instant::now() + owed.clamp(TIME_SLICE, 10 * TIME_SLICE));
        })
    }

    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        let queue = match priority {
            Priority::Foreground => self.foreground,
            Priority::Background => self.background,
        };
        glommio::spawn_local_into(task, queue).expect("our task queues are never removed").detach();
    }
}
