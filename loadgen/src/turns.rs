//! A workload and its baseline take turns, so that a slow spell of the machine falls on both.
//!
//! Their servers share a core. The one whose turn it is not is suspended, so that the work
//! that it has put off is done in its own time.

use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use strandlog_model::Result;

use crate::machine::own_cpu_time;
use crate::server::Server;
use crate::spent::Spent;

/// A turn for consumers. One that has not pulled for twice as long hands back its prefetch.
pub const CONSUMERS_TURN: Duration = Duration::from_millis(50);
/// A turn for a flood of appends, long enough that taking turns adds nothing to the cost.
pub const FLOODS_TURN: Duration = Duration::from_millis(500);

/// Runs each work on its server, for a `turn` at a time. Gives the time that each took.
pub async fn alternate(
    turn: Duration,
    ours: (&Server, impl Future<Output = Result<()>>),
    usual: (&Server, impl Future<Output = Result<()>>),
) -> Result<[Duration; 2]> {
    Ok(take_turns(turn, ours, usual).await?.map(|spent| spent.elapsed))
}

/// The same, with the load's CPU time too. The servers' costs are left to the caller.
pub async fn take_turns(
    turn: Duration,
    ours: (&Server, impl Future<Output = Result<()>>),
    usual: (&Server, impl Future<Output = Result<()>>),
) -> Result<[Spent; 2]> {
    let servers = [ours.0, usual.0];
    let mut works: [Pin<&mut dyn Future<Output = Result<()>>>; 2] = [pin!(ours.1), pin!(usual.1)];
    let (mut spent, mut done) = ([Spent::default(); 2], [false; 2]);
    while done != [true; 2] {
        for side in 0..2 {
            if done[side] {
                continue;
            }
            let _suspended = servers[1 - side].suspend()?;
            let (start, cpu_before) = (Instant::now(), own_cpu_time());
            if let Ok(outcome) = tokio::time::timeout(turn, works[side].as_mut()).await {
                outcome?;
                done[side] = true;
            }
            spent[side].elapsed += start.elapsed();
            spent[side].load_cpu += own_cpu_time() - cpu_before;
        }
    }
    Ok(spent)
}
