//! A timer that is good to microseconds, where tokio's is good to a millisecond.

use std::io;
use std::time::Instant;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use strandlog_model::{Error, Result};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// The kernel's timer, which reads like a pipe once it has run out.
pub(crate) struct Alarm(Receiver);

fn failed(error: impl Into<io::Error>) -> Error {
    Error::io("use a timer", &error.into())
}

impl Alarm {
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags).map_err(failed)?;
        Receiver::from_owned_fd_unchecked(timer).map(Self).map_err(failed)
    }

    /// Returns at `due`, or at once if that has passed.
    pub async fn until(&mut self, due: Instant) -> Result<()> {
        while let Some(left) = due.checked_duration_since(Instant::now()).filter(|it| !it.is_zero())
        {
            let once = Itimerspec {
                it_interval: Default::default(),
                it_value: left.try_into().unwrap_or_default(),
            };
            timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once).map_err(failed)?;
            self.0.read_u64().await.map_err(failed)?;
        }
        Ok(())
    }
}
