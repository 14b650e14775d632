//! The comparison as SVG. A system has one colour in every chart.

pub mod latency;
pub mod throughput;

use super::run::{Peer, Run, Work};

fn colour(run: Run) -> &'static str {
    match run {
        Run::Strandlog(Work::Tail { consumer: true, .. }, _) => "#56b4e9",
        Run::Strandlog(..) => "#0072b2",
        Run::Peer(_, Peer::Nats, _) => "#009e73",
        Run::Peer(_, Peer::Valkey, _) => "#d55e00",
        Run::Floor(_) | Run::RoundTrip(_) | Run::Disk(_) => "#555",
    }
}
