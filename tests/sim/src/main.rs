//! Runs a range of seeds, and prints what they reached.

use std::process::ExitCode;

use strandlog_sim::host::Counts;

const USAGE: &str = "usage: strandlog-sim SEED | FIRST..END [--trace] [--keep-going]
  --trace       print every event, and the engine's log
  --keep-going  go on after a seed has failed";

fn main() -> ExitCode {
    let (flags, words): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    let (is_traced, keeps_going) = (has("--trace"), has("--keep-going"));
    let are_known = flags.len() == usize::from(is_traced) + usize::from(keeps_going);
    let Some(seeds) = seeds(&words).filter(|seeds| are_known && !seeds.is_empty()) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    if is_traced {
        tracing_subscriber::fmt().without_time().with_writer(std::io::stdout).init();
    }
    let (mut totals, mut failures) = (Counts::new(), 0);
    for seed in seeds.clone() {
        let Ok(counts) = std::panic::catch_unwind(|| strandlog_sim::run(seed, is_traced)) else {
            failures += 1;
            if keeps_going {
                continue;
            }
            return ExitCode::FAILURE;
        };
        counts.into_iter().for_each(|(name, count)| *totals.entry(name).or_default() += count);
    }
    totals.iter().for_each(|(name, count)| println!("{count:>14} {name}"));
    println!("{} seeds passed, {failures} failed", seeds.end - seeds.start - failures);
    ExitCode::from(u8::from(failures > 0))
}

fn seeds(words: &[String]) -> Option<std::ops::Range<u64>> {
    let [word] = words else { return None };
    match word.split_once("..") {
        Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
        None => word.parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?)),
    }
}
