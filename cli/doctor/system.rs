//! The kernel, the process's limits, and the cores.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Resource, getrlimit};

use super::Finding;
use crate::notation::size;

/// Enough for a few thousand connections on each shard.
const OPEN_FILES: u64 = 65_536;
/// What the rings and buffers of a large machine's cores take.
const LOCKED_BYTES: u64 = 8 << 20;

pub fn check() -> Vec<Finding> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let io_uring = match strandlog_node::check_io_uring() {
        Ok(()) => Finding::ok("io_uring", "allowed"),
        Err(error) => Finding::ok("io_uring", "not usable").fail_if(true, error.message()),
    };
    let policies = fs::read_dir("/sys/devices/system/cpu/cpufreq").into_iter().flatten().flatten();
    let governors =
        policies.filter_map(|it| fs::read_to_string(it.path().join("scaling_governor")).ok());
    let huge_pages = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    vec![
        kernel(&release),
        io_uring,
        locked_memory(getrlimit(Resource::Memlock).current),
        // A server raises its own limit as far as this.
        open_files(getrlimit(Resource::Nofile).maximum),
        governor(governors.map(|name| name.trim().to_owned()).collect()),
        huge(&huge_pages.unwrap_or_default()),
    ]
}

fn kernel(release: &str) -> Finding {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    let version: (u32, u32) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    Finding::ok("kernel", format!("Linux {release}"))
        .fail_if(version < (5, 8), "Strandlog needs Linux 5.8 or later")
}

fn locked_memory(limit: Option<u64>) -> Finding {
    Finding::ok("locked memory", limit.map_or("unlimited".into(), |it| size::rough(it as f64)))
        .warn_if(
            limit.is_some_and(|limit| limit < LOCKED_BYTES),
            "each core locks some for io_uring; use `ulimit -l 8192` or systemd's LimitMEMLOCK=8M",
        )
}

fn open_files(limit: Option<u64>) -> Finding {
    Finding::ok("open files", limit.map_or("unlimited".into(), |limit| limit.to_string())).warn_if(
        limit.is_some_and(|limit| limit < OPEN_FILES),
        "a client takes one for each shard; raise `ulimit -Hn` or systemd's LimitNOFILE to 65536",
    )
}

fn governor(names: BTreeSet<String>) -> Finding {
    let is_saving = names.iter().any(|name| name != "performance");
    let found = match names.is_empty() {
        true => "none, as in a virtual machine".to_owned(),
        false => Vec::from_iter(names).join(", "),
    };
    Finding::ok("governor", found).warn_if(
        is_saving,
        "a core that has slowed down adds latency; use `cpupower frequency-set -g performance`",
    )
}

fn huge(choices: &str) -> Finding {
    let chosen = choices.split(['[', ']']).nth(1).unwrap_or("never");
    Finding::ok("huge pages", chosen).warn_if(
        chosen == "never",
        "appends take more CPU; write madvise to /sys/kernel/mm/transparent_hugepage/enabled",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Status::{Fail, Ok, Warn};

    #[test]
    fn what_is_lacking_comes_with_advice() {
        let governors = |names: &str| governor(names.split_whitespace().map(Into::into).collect());
        for (finding, status) in [
            (kernel("5.4.0-216-generic"), Fail),
            (kernel("5.10"), Ok),
            (locked_memory(Some(64 << 10)), Warn),
            (locked_memory(None), Ok),
            (open_files(Some(1024)), Warn),
            (governors("performance powersave"), Warn),
            (governors(""), Ok),
            (huge("always madvise [never]\n"), Warn),
            (huge("always [madvise] never\n"), Ok),
        ] {
            assert_eq!(
                (finding.status, finding.advice.is_some()),
                (status, status != Ok),
                "{finding:?}"
            );
        }
    }
}
