//! The sink by itself: writers that race or stall, and programs that maintain its table.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use strandlog_iceberg::Iceberg;
use strandlog_model::record::{Body, Stamp, Stored};
use strandlog_model::sink::{Row, Sink, Writer};
use strandlog_model::{Pattern, SchemaVersion, TableSettings, Timestamp, Version, bytes};
use tempfile::TempDir;

use super::reader;

pub struct Lake(TempDir);

impl Lake {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn settings(&self) -> TableSettings {
        let settings = TableSettings::new(Pattern::new("t/**").unwrap(), Iceberg::NAME);
        settings.with("warehouse", self.0.path().to_str().unwrap())
    }

    pub fn open(&self) -> Box<dyn Writer> {
        Iceberg::default().open("t", &self.settings()).unwrap()
    }

    pub fn location(&self) -> String {
        self.open().facts().remove("metadata_location").unwrap()
    }

    fn versions(&self) -> Vec<u64> {
        reader::read(&self.location()).iter().map(|row| row["version"].parse().unwrap()).collect()
    }

    /// Commits as another program does.
    fn change(&self, edit: impl FnOnce(&mut Value)) {
        let hint = self.0.path().join("t/metadata/version-hint.text");
        let mut metadata = reader::metadata(&self.location());
        edit(&mut metadata);
        let next = fs::read_to_string(&hint).unwrap().parse::<u64>().unwrap() + 1;
        fs::write(hint.with_file_name(format!("v{next}.metadata.json")), metadata.to_string())
            .unwrap();
    }
}

pub fn write(
    writer: &mut dyn Writer,
    version: u64,
    time: i64,
    value: &str,
    schema: Option<&SchemaVersion>,
) {
    let (mut body, mut stored) = (Vec::new(), Vec::new());
    Body { key: b"t/a", value: Some(value.as_bytes()), ..Body::default() }.encode(&mut body);
    Stamp { version: Version(version), time: Timestamp(time), ..Stamp::default() }
        .put_record(&body, &mut stored);
    let record = Stored::decode(&mut bytes::Reader::new(&stored)).unwrap();
    let mut row = Row::new(&record);
    row.schema = schema;
    writer.write(row).unwrap();
}

/// Commits one record, with its version as the mark.
fn commit(writer: &mut dyn Writer, version: u64) -> strandlog_model::Result<()> {
    write(writer, version, 0, "v", None);
    writer.commit(&version.to_string())
}

fn set_current(metadata: &mut Value, id: &Value) {
    (metadata["current-snapshot-id"], metadata["snapshot-log"]) = (id.clone(), json!([]));
    metadata["refs"]["main"]["snapshot-id"] = id.clone();
}

#[test]
fn each_day_of_the_brokers_time_has_its_own_file() {
    const DAY: i64 = 86_400_000_000_000;
    let lake = Lake::new();
    let mut writer = lake.open();
    for (version, time) in (1..).zip([-1, 0, DAY - 1, 20_575 * DAY, 5]) {
        write(&mut *writer, version, time, "v", None);
    }
    writer.commit("m").unwrap();
    let mut days = reader::files_in(&lake.0.path().join("t/data"));
    days.sort();
    let days: Vec<_> = days.iter().map(|it| it.file_name().unwrap()).collect();
    assert_eq!(days, ["1969-12-31", "1970-01-01", "2026-05-02"]);
    let spec = &reader::metadata(&lake.location())["partition-specs"][0]["fields"];
    assert_eq!((&spec[0]["transform"], &spec[0]["source-id"]), (&json!("day"), &json!(3)));
    assert_eq!(lake.versions(), [1, 2, 3, 4, 5]);

    let mut days = 1..;
    while !writer.is_full() {
        write(&mut *writer, 6, days.next().unwrap() * DAY, "v", None);
    }
    assert_eq!(days.start, 33);
}

#[test]
fn of_two_writers_one_wins_and_the_files_of_the_other_go() {
    let lake = Lake::new();
    let (mut first, mut second, mut idle) = (lake.open(), lake.open(), lake.open());
    commit(&mut *first, 1).unwrap();
    assert!(commit(&mut *second, 1).unwrap_err().message().contains("another writer"));
    // Before anybody opens it again, and so sweeps.
    assert_eq!(reader::read(&first.facts()["metadata_location"]).len(), 1);
    assert!(idle.commit("0").unwrap_err().message().contains("another writer"));
    assert_eq!((lake.open().mark().as_deref(), lake.versions()), (Some("1"), vec![1]));
}

#[test]
fn metadata_stays_small_and_a_writer_that_slept_through_it_all_cannot_commit() {
    let lake = Lake::new();
    lake.change(|metadata| {
        metadata["properties"]["history.expire.min-snapshots-to-keep"] = "3".into();
        metadata["properties"]["write.metadata.previous-versions-max"] = "3".into();
    });
    commit(&mut *lake.open(), 1).unwrap();
    lake.change(|it| {
        it["refs"]["old"] = json!({"type": "tag", "snapshot-id": it["current-snapshot-id"]})
    });
    let (mut writer, mut sleeper) = (lake.open(), lake.open());
    for version in 2..=125 {
        commit(&mut *writer, version).unwrap();
        let files = reader::files_in(&lake.0.path().join("t/metadata")).len();
        assert!(files < 70, "{files} files of metadata after {version} commits");
    }
    assert!(commit(&mut *sleeper, 2).unwrap_err().message().contains("another writer"));
    let metadata = reader::metadata(&lake.location());
    assert!(metadata["snapshots"].as_array().unwrap().len() <= 14);
    // Commit 101 has made the tenth manifest of ten files, and all its own have been merged since.
    let files = reader::files_in(&lake.0.path().join("t/metadata"));
    assert_eq!(files.iter().find(|it| it.to_str().unwrap().contains("-0000-0065-")), None);
    assert_eq!(lake.versions(), (1..=125).collect::<Vec<_>>());

    let tagged = &metadata["refs"]["old"]["snapshot-id"];
    lake.change(|metadata| set_current(metadata, tagged));
    let mut writer = lake.open();
    assert_eq!(writer.mark().as_deref(), Some("1"), "a rollback takes the mark with it");
    commit(&mut *writer, 2).unwrap();
    let metadata = reader::metadata(&lake.location());
    let mut snapshots = metadata["snapshots"].as_array().unwrap().iter();
    let newest = snapshots.find(|it| it["snapshot-id"] == metadata["current-snapshot-id"]).unwrap();
    assert_eq!(newest["summary"]["total-records"], "2");
}

#[test]
fn rows_that_wait_bring_back_no_removed_table_or_warehouse() {
    let lake = Lake::new();
    for gone in [lake.0.path().join("t"), lake.0.path().to_owned()] {
        let mut writer = lake.open();
        commit(&mut *writer, 1).unwrap();
        fs::remove_dir_all(&gone).unwrap();
        assert!(commit(&mut *writer, 2).is_err());
        assert!(!gone.exists());
    }
}

#[test]
fn expiry_spares_the_manifests_of_tags_that_follow_each_other() {
    let lake = Lake::new();
    lake.change(|it| it["properties"]["history.expire.min-snapshots-to-keep"] = "1".into());
    for (version, tag) in [(1, "one"), (2, "two")] {
        commit(&mut *lake.open(), version).unwrap();
        lake.change(|it| {
            it["refs"][tag] = json!({"type": "tag", "snapshot-id": it["current-snapshot-id"]});
        });
    }
    let mut writer = lake.open();
    (3..=24).for_each(|version| commit(&mut *writer, version).unwrap());
    let has_manifest = |number| {
        let files = reader::files_in(&lake.0.path().join("t/metadata"));
        let mut names = files.iter().map(|it| it.to_str().unwrap());
        names.any(|it| it.contains(&format!("-0000-000{number}-")) && it.ends_with("-m0.avro"))
    };
    assert_eq!([1, 2, 3].map(has_manifest), [true, true, false]);
}

#[test]
fn a_sweep_after_a_rollback_spares_the_files_of_another_programs_branch() {
    let lake = Lake::new();
    let mut writer = lake.open();
    (1..=2).for_each(|version| commit(&mut *writer, version).unwrap());
    lake.change(|metadata| {
        let all = metadata["snapshots"].as_array().unwrap();
        let [first, mut other] =
            [1, 2].map(|at| all.iter().find(|it| it["sequence-number"] == at).unwrap().clone());
        other["parent-snapshot-id"] = other["snapshot-id"].clone();
        (other["snapshot-id"], other["sequence-number"]) = (json!(77), json!(3));
        other["summary"] = json!({"operation": "append"});
        set_current(metadata, &first["snapshot-id"]);
        metadata["refs"]["side"] = json!({"type": "branch", "snapshot-id": 77});
        (metadata["snapshots"], metadata["last-sequence-number"]) =
            (json!([first, other]), json!(3));
    });
    assert_eq!(lake.open().mark().as_deref(), Some("1"));
    lake.change(|metadata| set_current(metadata, &json!(77)));
    assert_eq!(lake.versions(), [1, 2]);
}

#[test]
fn the_mark_outlasts_another_programs_rewrite_and_expiry() {
    let lake = Lake::new();
    let mut writer = lake.open();
    (1..=2).for_each(|version| commit(&mut *writer, version).unwrap());
    lake.change(|metadata| {
        let mut snapshots = metadata["snapshots"].as_array().unwrap().iter();
        let mut rewrite = snapshots.find(|it| it["sequence-number"] == 2).unwrap().clone();
        rewrite["parent-snapshot-id"] = rewrite["snapshot-id"].clone();
        (rewrite["snapshot-id"], rewrite["sequence-number"]) = (json!(77), json!(3));
        rewrite["summary"] = json!({"operation": "replace"});
        (metadata["snapshots"], metadata["last-sequence-number"]) = (json!([rewrite]), json!(3));
        set_current(metadata, &json!(77));
    });
    assert_eq!(lake.open().mark().as_deref(), Some("2"));
    commit(&mut *writer, 3).unwrap();
    assert_eq!(lake.versions(), [1, 2, 3]);
}

#[test]
fn a_table_that_is_not_ours_to_write_is_refused() {
    type Edit = fn(&mut Value);
    let edits: [(Edit, _); 4] = [
        (|it| it["properties"] = json!({}), "that Strandlog did not make"),
        (|it| it["properties"]["strandlog.format"] = "2".into(), "Strandlog's format 2"),
        (|it| it["location"] = "file:///elsewhere/t".into(), "is a copy of the table"),
        (|it| *it = json!([]), "cannot read"),
    ];
    for (edit, cause) in edits {
        let lake = Lake::new();
        lake.change(edit);
        let error = Iceberg::default().check("t", &lake.settings()).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn damaged_metadata_causes_no_panic() {
    let (lake, mut random, mut refused) = (Lake::new(), fastrand::Rng::with_seed(3), 0);
    let mut writer = lake.open();
    // So many that the next commit reads and merges their manifests.
    (1..=10).for_each(|version| commit(&mut *writer, version).unwrap());
    let folder = lake.0.path().join("t/metadata");
    let mut sound = reader::files_in(&folder);
    sound.sort();
    let is_read = |file: &&PathBuf| {
        ["v11.", "-0000-000a-"].iter().any(|part| file.to_str().unwrap().contains(part))
    };
    for file in sound.iter().filter(is_read) {
        let bytes = fs::read(file).unwrap();
        for _ in 0..20 {
            let (mut damaged, at) = (bytes.clone(), bytes.len() - random.usize(8..400));
            match random.u8(..3) {
                0 => damaged.truncate(at),
                1 => damaged[at] = random.u8(..),
                _ => damaged[at..at + 5].copy_from_slice(&[0xfe, 0xff, 0xff, 0xff, 1]),
            }
            fs::write(file, damaged).unwrap();
            let writer = Iceberg::default().open("t", &lake.settings());
            refused += usize::from(writer.and_then(|mut it| it.commit("m")).is_err());
            let new = reader::files_in(&folder).into_iter().filter(|it| !sound.contains(it));
            new.for_each(|it| fs::remove_file(it).unwrap());
        }
        fs::write(file, bytes).unwrap();
    }
    assert!(refused > 20, "only {refused} were refused");
    assert_eq!(lake.versions().len(), 10);
}
