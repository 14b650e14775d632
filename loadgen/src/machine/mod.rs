//! The machine under a workload: its cores, its disk and the processes started on it.

mod alarm;
mod cores;
mod device;
mod process;
mod scratch;
mod usage;

pub(crate) use alarm::Alarm;
pub use cores::{Cores, own_cpu_time};
pub use device::{BLOCK_BYTES, Device, ReadRates};
pub use process::{Process, Suspended, children_cpu_time};
pub use scratch::Scratch;
pub(crate) use usage::disk_usage;
