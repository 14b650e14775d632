//! The disk of the data directory, and how long it takes to make a write durable.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, statfs, statvfs};

use super::Finding;
use crate::notation::size;

const BLOCK: usize = 4096;
/// The writes that are timed, unless they take longer than this.
const WRITES: usize = 500;
const PATIENCE: Duration = Duration::from_secs(2);
/// A drive whose cache survives a power loss takes a fraction of this.
const SLOW: Duration = Duration::from_millis(1);
const ROOMY_BYTES: u64 = 1 << 30;

/// A buffer that direct I/O accepts.
#[repr(align(4096))]
struct Block([u8; BLOCK]);

pub fn check(data: &Path) -> Vec<Finding> {
    let place = data.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    measure(place).unwrap_or_else(|error| {
        let found = format!("cannot write in {}: {error}", place.display());
        vec![
            Finding::ok("directory", found)
                .fail_if(true, "give --data one that this user may write"),
        ]
    })
}

fn measure(place: &Path) -> io::Result<Vec<Finding>> {
    let scratch = tempfile::Builder::new().prefix(".doctor").tempfile_in(place)?;
    let open = |flags: OFlags| {
        File::options().write(true).custom_flags(flags.bits() as i32).open(scratch.path())
    };
    let direct = open(OFlags::DIRECT | OFlags::DSYNC).ok();
    let is_direct = direct.is_some();
    let space = statvfs(place)?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    Ok(vec![
        file_system(statfs(place)?.f_type as u32, place),
        Finding::ok("free space", size::rough(free as f64))
            .warn_if(free < ROOMY_BYTES, "a full disk refuses appends; free some, or pick another"),
        Finding::ok("direct I/O", if is_direct { "works" } else { "refused" })
            .warn_if(!is_direct, "the page cache is as safe, but slower; use XFS or ext4"),
        sync_latency(&direct.map_or_else(|| open(OFlags::DSYNC), Ok)?)?,
    ])
}

fn file_system(magic: u32, place: &Path) -> Finding {
    let (name, advice) = match magic {
        0xef53 => ("ext4", None),
        0x5846_5342 => ("XFS", None),
        0x0102_1994 | 0x8584_58f6 => ("memory", Some("nothing here survives a reboot; use a disk")),
        0x794c_7630 => ("overlay", Some("it goes with its container; mount a volume for the data")),
        0x6969 | 0xff53_4d42 | 0xfe53_4d42 => {
            ("network", Some("each commit waits for the network; use a local disk"))
        }
        0x9123_683e | 0x2fc1_2fc1 => {
            ("copy-on-write", Some("each commit also writes metadata; use XFS or ext4"))
        }
        _ => ("unknown", Some("Strandlog is made for XFS and ext4")),
    };
    Finding::ok("file system", format!("{name}, at {}", place.display()))
        .warn_if(advice.is_some(), advice.unwrap_or_default())
}

/// Times durable writes of one block over written space, as the log makes them.
fn sync_latency(file: &File) -> io::Result<Finding> {
    let (block, start, mut times) = (Box::new(Block([1; BLOCK])), Instant::now(), Vec::new());
    let places = || (0..16).map(|number| number * BLOCK as u64);
    places().try_for_each(|place| file.write_all_at(&block.0, place))?;
    for place in places().cycle().take(WRITES) {
        let before = Instant::now();
        file.write_all_at(&block.0, place)?;
        times.push(before.elapsed());
        if start.elapsed() > PATIENCE {
            break;
        }
    }
    times.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    let (low, high, writes) = (p50.as_micros(), p99.as_micros(), times.len());
    Ok(Finding::ok("sync latency", format!("p50 {low} µs, p99 {high} µs, of {writes} writes"))
        .warn_if(
            p50 > SLOW,
            "every append waits this long; use NVMe with power-loss protection, or buffered topics",
        ))
}
