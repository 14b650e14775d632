//! The plain consumer: it prints records, and acknowledges them once the write has returned.

use std::pin::pin;
use std::time::Duration;

use strandlog_client::{Consumer, Delivery};
use tokio::time::{sleep, timeout};

use super::{Ends, Lines};
use crate::exit::{Done, Stop};
use crate::output::{self, Out};
use crate::signal::GRACE;

/// How often an idle consumer looks whether anybody still reads its output.
const PIPE_CHECK: Duration = Duration::from_millis(250);

/// Prints until one of `ends` comes.
pub async fn run(consumer: &mut Consumer, ends: &mut Ends, mut lines: Lines) -> Done {
    let mut out = Out::open()?;
    let (mut printed, mut is_interrupted) = (Vec::<(Delivery, usize)>::new(), false);
    while ends.left > 0 && !is_interrupted {
        let idle = ends.idle.end(consumer);
        let mut next = tokio::select! {
            biased;
            () = ends.interrupts.next() => break,
            delivery = consumer.next() => Some(delivery?),
            idle = idle => return Ok(idle?),
            () = sleep(PIPE_CHECK) => {
                if output::is_closed() {
                    return Err(Stop::ClosedPipe);
                }
                continue;
            }
        };
        while let Some(delivery) = next {
            lines.prepare(&delivery).await?;
            let records = (delivery.records().len() as u64).min(ends.left) as usize;
            (0..records).for_each(|index| lines.put(&mut out.buffer, &delivery, index));
            ends.left -= records as u64;
            printed.push((delivery, records));
            next = if out.is_full() || ends.left == 0 { None } else { consumer.try_next()? };
        }

        // A slow reader must cost the records no attempt, and must not hide a signal.
        let (mut write, ack_wait) = (pin!(out.flush_aside()), printed[0].0.ack_wait());
        loop {
            tokio::select! {
                biased;
                written = &mut write => break written?,
                () = sleep(ack_wait / 4) => printed.iter().for_each(|held| held.0.extend()),
                () = ends.interrupts.next() => {
                    is_interrupted = true;
                    let Ok(written) = timeout(GRACE.min(ack_wait / 2), write).await else { return Ok(()) };
                    break written?;
                }
            }
        }
        printed.drain(..).for_each(|(delivery, records)| delivery.ack_first(records));
        ends.idle.interrupt();
    }
    Ok(())
}
