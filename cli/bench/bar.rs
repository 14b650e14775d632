//! A workload's progress, on a terminal only.

use std::convert::Infallible;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use strandlog_loadgen::Progress;

/// Drawing takes the load's core, so it is kept too rare to reach a percentile.
const REDRAW: Duration = Duration::from_millis(500);

/// Draws `progress` until this is dropped, which clears the line.
pub async fn show(progress: &Progress) -> Infallible {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    while !bar.is_hidden() {
        tokio::time::sleep(REDRAW).await;
        let (stage, done, steps) = progress.read();
        bar.set_message(stage);
        bar.update(|state| {
            state.set_len(steps);
            state.set_pos(done);
        });
    }
    std::future::pending().await
}
