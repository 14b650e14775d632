//! What the server asks the operating system about itself.

use std::collections::BTreeMap;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};
use strandlog_model::{Error, ErrorKind, Result};

/// What an executor's rings lock.
const LEAST_MEMLOCK: u64 = 512 << 10;

/// The cores that this process may run on.
pub fn allowed_cores() -> Result<Vec<usize>> {
    let allowed =
        sched_getaffinity(None).map_err(|error| Error::io("list the cores", &error.into()))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

/// Checks that this process may use io_uring, and says how to allow it if not.
pub fn check_io_uring() -> Result<()> {
    let refuse = |message: String| Err(Error::new(ErrorKind::Failed, message));
    if let Some(limit) = getrlimit(Resource::Memlock).current.filter(|&limit| limit < LEAST_MEMLOCK)
    {
        return refuse(format!(
            "io_uring needs {} KiB of locked memory, and the limit is {} KiB; raise it with \
             `ulimit -l 8192`, systemd's LimitMEMLOCK=8M or Docker's --ulimit memlock=8388608",
            LEAST_MEMLOCK >> 10,
            limit >> 10
        ));
    }
    let probed = io_uring::IoUring::new(2).and_then(|ring| {
        let mut probe = io_uring::Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        Ok(probe.is_supported(io_uring::opcode::Splice::CODE))
    });
    let disabled =
        std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    match probed {
        Ok(true) => Ok(()),
        Ok(false) => refuse("this kernel's io_uring is too old; Strandlog needs Linux 5.8 or later".into()),
        Err(_) if !matches!(disabled.trim(), "" | "0") => refuse(
            "io_uring is switched off on this machine; allow it with `sysctl kernel.io_uring_disabled=0`".into(),
        ),
        Err(error) => refuse(format!(
            "cannot use io_uring: {error}; Strandlog needs Linux 5.8 or later and, in a container, a \
             seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register"
        )),
    }
}

/// The process's CPU time and memory.
pub(crate) fn process_figures() -> BTreeMap<String, u64> {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bytes = |field: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        line.split_whitespace().next()?.parse::<u64>().ok().map(|kibibytes| kibibytes << 10)
    };
    [
        ("cpu_nanos", Some(cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64)),
        ("resident_bytes", bytes("VmRSS:")),
        ("peak_resident_bytes", bytes("VmHWM:")),
    ]
    .into_iter()
    .filter_map(|(name, figure)| Some((name.to_owned(), figure?)))
    .collect()
}
