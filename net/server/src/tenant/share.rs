//! A tenant's share of a core.
//!
//! In each round of the reactor, all tasks of one tenant together get one slice. What a step
//! takes beyond that is made up for by sitting out rounds. A round in which nobody else has work
//! takes microseconds, so a core is never idle for the sake of fairness.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use strandlog_engine::signal::Gate;

const SLICE: Duration = Duration::from_micros(200);
/// A tenant that uses less than one part in this many of the time never waits for a round.
const LIGHT: u32 = 8;

pub(crate) struct Share {
    queue: Gate,
    used: Cell<Duration>,
    /// When its last step ended.
    rested: Cell<Instant>,
}

impl Default for Share {
    fn default() -> Self {
        Self { queue: Gate::new(1), used: Cell::default(), rested: Cell::new(Instant::now()) }
    }
}

impl Share {
    /// Runs `task`, with each step out of the share that `share` then gives, if it gives one.
    pub async fn run<'a, F: Future>(
        share: impl Fn() -> Option<&'a Self>,
        next_round: impl AsyncFn(),
        task: F,
    ) -> F::Output {
        let mut task = pin!(task);
        loop {
            let step = match share() {
                Some(share) => share.step(&next_round, task.as_mut()).await,
                None => step(task.as_mut()).await,
            };
            if let Poll::Ready(output) = step {
                return output;
            }
            // The step has left the waker where the task waits.
            let mut is_woken = false;
            poll_fn(|_| match std::mem::replace(&mut is_woken, true) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            })
            .await;
        }
    }

    async fn step<F: Future>(
        &self,
        next_round: &impl AsyncFn(),
        task: Pin<&mut F>,
    ) -> Poll<F::Output> {
        let _turn = self.queue.enter().await;
        let mut start = Instant::now();
        self.forgive((start - self.rested.get()) / LIGHT);
        while self.used.get() >= SLICE {
            next_round().await;
            // Or a step in which the thread lost its core would cost thousands of slow rounds.
            let began = std::mem::replace(&mut start, Instant::now());
            self.forgive(SLICE.max((start - began) / LIGHT));
        }
        let step = step(task).await;
        self.rested.set(Instant::now());
        self.used.set(self.used.get() + (self.rested.get() - start));
        step
    }

    fn forgive(&self, time: Duration) {
        self.used.set(self.used.get().saturating_sub(time));
    }
}

async fn step<F: Future>(mut task: Pin<&mut F>) -> Poll<F::Output> {
    poll_fn(|context| Poll::Ready(task.as_mut().poll(context))).await
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use futures_lite::future::yield_now;

    use super::*;

    #[test]
    fn a_tenant_with_many_tasks_takes_no_more_steps_in_a_round_than_one_with_a_single_task() {
        let shares = [Share::default(), Share::default()];
        let steps = [Cell::new(0), Cell::new(0)];
        let task = |tenant: usize| {
            let (share, steps) = (&shares[tenant], &steps[tenant]);
            let work = async move {
                loop {
                    steps.set(steps.get() + 1);
                    std::thread::sleep(SLICE);
                    yield_now().await;
                }
            };
            Box::pin(Share::run(move || Some(share), async || yield_now().await, work))
        };
        let mut tasks: Vec<_> = [0; 30].into_iter().chain([1]).map(task).collect();
        for _ in 0..100 {
            let before = steps[0].get();
            for task in &mut tasks {
                let _: Poll<()> = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            }
            // One after the wait for this round, and one more if its rest has paid for that.
            assert!(steps[0].get() - before <= 2);
        }
        assert!(steps[0].get() > 0 && steps[1].get() > 0);
    }

    #[test]
    fn slow_rounds_pay_a_debt_off_by_their_time() {
        let (share, rounds) = (Share::default(), Cell::new(0));
        share.used.set(50 * SLICE);
        let slow_round = async || {
            rounds.set(rounds.get() + 1);
            std::thread::sleep(10 * LIGHT * SLICE);
        };
        futures_lite::future::block_on(Share::run(|| Some(&share), slow_round, async {}));
        assert!(rounds.get() <= 5, "{}", rounds.get());
    }
}
