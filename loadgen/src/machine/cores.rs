//! Keeps the server and its load off each other's core.

use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use strandlog_model::{Error, Result};

/// One core for a server, and one for its load. They are the same if there is no other.
#[derive(Clone, Copy, Debug)]
pub struct Cores {
    /// The server's.
    pub server: usize,
    /// The load's.
    pub load: usize,
}

impl Cores {
    /// The first and the last core that this thread may use, which are the least
    /// likely to be two threads of one physical core.
    pub fn pick() -> Result<Self> {
        let allowed = allowed()?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let server = cores.next().expect("a running thread has a core");
        Ok(Self { server, load: cores.next_back().unwrap_or(server) })
    }

    /// Moves this thread to the load's core.
    pub fn pin_load(self) -> Result<()> {
        confine(&set_of(&[self.load]))
    }

    /// Runs `work` on the server's core. A process that it starts stays there, with all its threads.
    pub fn on_server<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        within(&set_of(&[self.server]), work)
    }

    /// Runs `work` on both cores, so that a process that it starts can pick them again.
    pub fn on_both<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        within(&set_of(&[self.server, self.load]), work)
    }
}

/// The CPU time that this process has used.
pub fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn within<T>(cores: &CpuSet, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = allowed()?;
    confine(cores)?;
    let outcome = work();
    confine(&before)?;
    outcome
}

fn set_of(cores: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    set
}

fn allowed() -> Result<CpuSet> {
    sched_getaffinity(None).map_err(|errno| Error::io("list the cores", &errno.into()))
}

fn confine(cores: &CpuSet) -> Result<()> {
    sched_setaffinity(None, cores).map_err(|errno| Error::io("pin a thread", &errno.into()))
}
