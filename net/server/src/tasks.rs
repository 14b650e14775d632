//! Tasks that can be ended together, wherever they wait, and waits that have an end.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use glommio::timer::sleep;
use strandlog_engine::signal::Signal;

/// The tasks of one thread that end together.
#[derive(Default)]
pub(crate) struct Tasks {
    is_ended: Cell<bool>,
    ended: Signal,
    running: Cell<usize>,
    gone: Signal,
}

/// Counts a task until it is dropped.
struct Member(Rc<Tasks>);

impl Drop for Member {
    fn drop(&mut self) {
        if self.0.running.replace(self.0.running.get() - 1) == 1 {
            self.0.gone.notify();
        }
    }
}

impl Tasks {
    /// `task` as one of them.
    pub fn adopt<F: Future<Output = ()>>(
        self: &Rc<Self>,
        task: F,
    ) -> impl Future<Output = ()> + use<F> {
        self.running.set(self.running.get() + 1);
        let member = Member(self.clone());
        async move {
            or(member.0.ended.until(|| member.0.is_ended.get()), task).await;
            drop(member);
        }
    }

    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        glommio::spawn_local(self.adopt(task)).detach();
    }

    /// From here on none of them takes another step, and nor does a new one.
    pub fn end(&self) {
        self.is_ended.set(true);
        self.ended.notify();
    }

    /// Ends them, and returns once they have let go of all that they held. New ones may then run.
    pub async fn clear(&self) {
        self.end();
        self.gone.until(|| self.running.get() == 0).await;
        self.is_ended.set(false);
    }
}

/// Runs `task` as one of `tasks`, or else to its end.
#[inline]
pub(crate) fn spawn(tasks: Option<&Rc<Tasks>>, task: impl Future<Output = ()> + 'static) {
    match tasks {
        Some(tasks) => tasks.spawn(task),
        None => _ = glommio::spawn_local(task).detach(),
    }
}

/// What `work` gives, unless that takes longer than `span`. It is then dropped.
pub(crate) async fn within<T>(span: Duration, work: impl Future<Output = T>) -> Option<T> {
    let late = async {
        sleep(span).await;
        None
    };
    or(async { Some(work.await) }, late).await
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_ended_task_takes_no_step_and_lets_go_of_what_it_held() {
        let (tasks, steps) = (Rc::new(Tasks::default()), Rc::new(Cell::new(0)));
        let task = |steps: Rc<Cell<u32>>| async move {
            loop {
                steps.set(steps.get() + 1);
                futures_lite::future::yield_now().await;
            }
        };
        let [mut begun, mut fresh] = [(); 2].map(|()| Box::pin(tasks.adopt(task(steps.clone()))));
        assert!((&mut begun).now_or_never().is_none());
        let mut cleared = Box::pin(tasks.clear());
        for task in [&mut begun, &mut fresh] {
            assert!((&mut cleared).now_or_never().is_none());
            assert!(task.now_or_never().is_some());
        }
        assert!(cleared.now_or_never().is_some());
        assert_eq!((steps.get(), Rc::strong_count(&steps)), (1, 1));
    }
}
