//! Running a test once for each of some seeds.

struct Witness(u64);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("run this case again with STRANDLOG_SEED={}", self.0);
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a seed is a number"))
}

/// Runs `case` with `usual` seeds, unless the environment asks for others.
/// Says whether those were among them, and so whether totals over all cases can be judged.
pub fn each(usual: u64, mut case: impl FnMut(u64)) -> bool {
    let seeds = match setting("STRANDLOG_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("STRANDLOG_SEEDS").unwrap_or(usual),
    };
    for seed in seeds.clone() {
        let _witness = Witness(seed);
        case(seed);
    }
    seeds.start == 0 && seeds.end >= usual
}
