//! `verify`: checks a stopped server's files, and mends them.

use std::path::PathBuf;
use std::rc::Rc;

use serde_json::{Value, json};
use strandlog_model::{Error, Gap};
use strandlog_node::{Finding, Inspection, Remedy, Report, coding};

use crate::exit::{Done, Stop};
use crate::notation::size;
use crate::output::{self, Facts, Out, Progress, count, gap, time};

/// The damaged stretches of one file that are listed for people.
const STRETCHES: usize = 8;

/// What only a key can show.
const UNCHECKED: &str = "whether files are missing or cut short, whether blocks were altered, \
    the records, and the index against the log";

/// What the repair of a cluster's node costs.
const SETTING_ASIDE: &str = "set the damaged shards aside for the store's copies, giving up what \
    topics with --accept-loss had not uploaded";

/// The flags of `verify`.
#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a server that is stopped
    #[arg(long, env = "STRANDLOG_DATA", value_name = "DIR", default_value = "strandlog-data")]
    data: PathBuf,
    /// Derive anew what can be, set damaged bytes aside, and leave a gap where records are lost
    #[arg(long)]
    repair: bool,
    /// Do not ask before repairing
    #[arg(long, short, requires = "repair")]
    yes: bool,
    /// The budget for the index's memtables and caches
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = size::parse)]
    memory: u64,
    /// The directory's object store, if that has moved since the server last ran; a cluster's is
    /// checked only if it is named
    #[arg(long, env = "STRANDLOG_STORE", value_name = "URL")]
    store: Option<String>,
    /// The keys of an encrypted directory; without them only checksums are checked
    #[arg(long, env = "STRANDLOG_KEY_FILE", value_name = "FILE", hide_env_values = true)]
    key_file: Option<PathBuf>,
}

/// Runs the command.
pub fn run(args: Args, json: bool) -> Done {
    let mut inspection = Inspection::open(&args.data, args.memory)?;
    args.store.into_iter().for_each(|url| inspection.set_store(url));
    if let Some(path) = &args.key_file {
        inspection.set_coding(coding::from_key_file(path)?);
    }
    if args.repair {
        inspection.check_keys()?;
    }
    let report = inspection.verify(watch("verifying", Some(inspection.bytes())))?;
    let (is_sound, damaged) = (report.findings.is_empty(), files(&report));
    let is_node = inspection.is_of_cluster();
    let cost =
        if is_node { SETTING_ASIDE.to_owned() } else { format!("give up {}", loss(&report)) };
    // A closed pipe must neither turn damage into exit 0, nor stop a repair that was asked for.
    let print = |lines: &dyn Fn(&mut Out)| match Out::open().and_then(|mut out| {
        lines(&mut out);
        out.flush()
    }) {
        Err(Stop::ClosedPipe) => Ok(()),
        printed => printed,
    };
    print(&|out| {
        report.findings.iter().for_each(|finding| put_finding(out, finding, is_node, json))
    })?;
    let is_hopeless = report.findings.iter().any(|finding| finding.remedy == Remedy::Restore);
    if is_sound || is_hopeless || !args.repair {
        print(&|out| put_summary(out, &report, false, json))?;
        let data = args.data.display();
        let message = match () {
            () if is_sound => return Ok(()),
            () if is_node && is_hopeless => format!(
                "{damaged} damaged; put back what a backup has of the store, or stop the cluster \
                 and run `strandlog verify` on a server that has restored it"
            ),
            () if report.locked.is_some() && !is_node => {
                format!(
                    "{damaged} damaged or missing; with --key-file, verify says what that costs"
                )
            }
            () if is_hopeless => {
                format!("{damaged} damaged or missing, and only a backup can mend that")
            }
            // A backup would lack the newest records, and this repair keeps them all.
            () if report.losses.is_empty() => format!(
                "{damaged} damaged or missing; run `strandlog verify --data {data} --repair`, \
                 which would {cost}"
            ),
            () => format!(
                "{damaged} damaged or missing; put back what a backup has of that, or run \
                 `strandlog verify --data {data} --repair`, which would {cost}"
            ),
        };
        return Err(Error::damaged(message).into());
    }
    if !args.yes {
        output::confirm(
            &format!("repair {} and {cost}", args.data.display()),
            "nothing was changed",
        )?;
    }
    let set_aside = inspection.repair(watch("repairing", None))?;
    print(&|out| {
        put_summary(out, &Report { set_aside: set_aside.clone(), ..report.clone() }, true, json)
    })
}

/// Shows the bytes that are read, on a terminal.
fn watch(doing: &'static str, bytes: Option<u64>) -> Rc<dyn Fn(u64)> {
    let progress = Progress::new(doing, bytes);
    Rc::new(move |bytes| progress.advance(bytes))
}

fn damaged_files(report: &Report) -> u64 {
    let files: std::collections::BTreeSet<_> = report.findings.iter().map(|it| &it.file).collect();
    files.len() as u64
}

fn files(report: &Report) -> String {
    let files = damaged_files(report);
    format!("{} {}", count(files, "file"), if files == 1 { "is" } else { "are" })
}

fn lost(report: &Report) -> u64 {
    report.losses.iter().filter_map(|gap| gap.records).sum()
}

fn loss(report: &Report) -> String {
    match (lost(report), report.losses.iter().any(|gap| gap.records.is_none())) {
        (0, false) => "no record".to_owned(),
        (0, true) => "an unknown number of records".to_owned(),
        (lost, false) => count(lost, "record"),
        (lost, true) => format!("at least {}", count(lost, "record")),
    }
}

fn put_finding(out: &mut Out, finding: &Finding, is_node: bool, json: bool) {
    let Finding { file, fault, bytes, remedy, losses } = finding;
    let (name, outlook) = match remedy {
        Remedy::Derive => ("derive", "a repair derives it again, and loses no record"),
        Remedy::LeaveGap => ("leave_gap", "a repair gives those records up, and leaves a gap"),
        Remedy::Restore => ("restore", "a repair cannot mend it; restore it from a backup"),
        Remedy::Unknown if is_node => ("unknown", "a repair has the node take it from the store"),
        Remedy::Unknown => ("unknown", "only a check with the key can tell what a repair would do"),
    };
    if json {
        let bytes = bytes.iter().map(|it| json!({"from": it.start, "to": it.end}));
        let facts =
            Facts::default().with("file", &**file).with("fault", &**fault).with("remedy", name);
        let losses = losses.iter().map(gap_value).collect::<Value>();
        return out.json(&facts.with("bytes", bytes.collect::<Value>()).with("losses", losses));
    }
    out.line(format_args!("{file} {fault}"));
    for stretch in bytes.iter().take(STRETCHES) {
        out.line(format_args!("  from byte {} to byte {}", stretch.start, stretch.end));
    }
    if bytes.len() > STRETCHES {
        out.line(format_args!("  and in {} more places", bytes.len() - STRETCHES));
    }
    losses.iter().for_each(|loss| out.line(format_args!("  {}", gap::text(loss))));
    out.line(format_args!("  {outlook}"));
}

fn gap_value(gap: &Gap) -> Value {
    json!({
        "topic": gap.topic,
        "shard": gap.shard,
        "records": gap.records,
        "offsets": {"from": gap.offsets.start, "to": gap.offsets.end},
        "since": gap.since.map(time::text),
        "until": gap.until.map(time::text),
    })
}

fn put_summary(out: &mut Out, report: &Report, is_repaired: bool, json: bool) {
    if json {
        let facts = Facts::default()
            .with("damaged_files", damaged_files(report))
            .with("records", report.locked.is_none().then_some(report.records))
            .with("lost_records", report.locked.is_none().then(|| lost(report)))
            .with("earlier_gaps", report.gaps.iter().map(gap_value).collect::<Value>())
            .with("repaired", is_repaired)
            .with("set_aside", report.set_aside.clone());
        return out.json(&facts.with("checksums_only", report.locked.is_some()));
    }
    report.set_aside.iter().for_each(|file| out.line(format_args!("set aside: {file}")));
    if let Some(why) = &report.locked {
        if report.findings.is_empty() {
            out.line(format_args!("no block fails its checksum"));
        }
        out.line(format_args!("not checked: {UNCHECKED}"));
        return out.line(format_args!("  {why}"));
    }
    let whole = count(report.records, "record");
    report.gaps.iter().for_each(|it| out.line(format_args!("repaired earlier: {}", gap::text(it))));
    if is_repaired {
        out.line(format_args!("repaired: kept {whole}, and gave up {}", loss(report)));
    } else if report.findings.is_empty() {
        out.line(format_args!("no damage in {whole}"));
    }
}
