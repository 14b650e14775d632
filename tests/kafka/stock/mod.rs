//! Stock clients against the gateway. `.ci/kafka.sh` installs them, and names them in variables.

mod administration;
mod driver;
mod failures;
mod kcat;
mod proxy;
mod real_orders;
mod records;
mod refusals;

/// Runs `test` for all of `cases` at once, since clients spend their time waiting.
fn side_by_side<T: std::fmt::Debug + Send>(
    cases: impl IntoIterator<Item = T>,
    test: impl Fn(T) + Sync,
) {
    std::thread::scope(|scope| {
        for case in cases {
            let (thread, test) = (std::thread::Builder::new().name(format!("{case:?}")), &test);
            thread.spawn_scoped(scope, move || test(case)).unwrap();
        }
    });
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see .ci/kafka.sh"))
}
