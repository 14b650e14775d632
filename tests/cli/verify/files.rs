//! Each kind of file, damaged or deleted.

use strandlog_model::file::checksum;

use super::*;

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn restore(server: &Server, files: &Files) {
    fs::remove_dir_all(server.data()).unwrap();
    fs::create_dir_all(server.data().join("shard-0000")).unwrap();
    files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
}

fn first_of(files: &Files, ending: &str) -> PathBuf {
    files.keys().find(|path| path.to_str().unwrap().ends_with(ending)).unwrap().clone()
}

/// Repairs and starts. Checks that the records which are gone are those that were announced, and told.
fn mend(server: &mut Server) -> usize {
    let lost = repair(server)["lost_records"].as_u64().unwrap() as usize;
    server.restart();
    let (read, other) =
        (server.run(&["--json", "read", "orders/**"]), server.run(&["--json", "read", "other/**"]));
    let absent = absent(&numbers(&read)).len();
    assert_eq!((read.code, absent + 1 - other.json().len()), (Some(0), lost));
    assert_eq!(gaps(&read) > 0, absent > 0);
    lost
}

#[test]
fn whatever_is_derived_comes_back_with_its_ids_and_acks() {
    let mut server = stopped();
    server.restart();
    server.run(&["append", "other/k", "once", "--id", "7"]).ok();
    server.run(&["consume", "g", "--limit", "1000"]).ok();
    server.run(&["consume", "g", "--limit", "1", "--exec", "exit 1"]).ok();
    server.stop();
    let files = contents(&server.data());
    for ending in
        ["identity", "identity.copy", "catalog", "catalog.copy", "checkpoint", ".table", ".map"]
    {
        let path = first_of(&files, ending);
        for blow in ["flip", "cut", "delete"] {
            restore(&server, &files);
            match blow {
                "flip" => flip(&path, 80),
                "cut" => fs::write(&path, &files[&path][..70]).unwrap(),
                _ => fs::remove_file(&path).unwrap(),
            }
            let checked = verify(&server, &["--json"]);
            checked.fails(1, "no record");
            assert!(!checked.stderr.contains("backup"), "{}", checked.stderr);
            let found = lines(&checked);
            assert!(
                found.len() == 2 && found[0]["file"] == path.to_str().unwrap(),
                "{blow}: {found:?}"
            );
            let summary = repair(&server);
            assert_eq!(summary["set_aside"].as_array().unwrap().is_empty(), blow == "delete");
        }
        server.restart();
        let read = server.run(&["--json", "read", "orders/**"]);
        assert_eq!((absent(&numbers(&read)), &*read.stderr), (vec![], ""), "{ending}");
        assert_eq!(server.json(&["append", "other/k", "twice", "--id", "7"])[0]["duplicate"], true);
        let status = server.json(&["group", "show", "g"]).remove(0);
        assert_eq!(status["unacked"].as_u64().unwrap() + status["unread"].as_u64().unwrap(), 500);
        server.stop();
    }
}

#[test]
fn a_segment_loses_only_what_its_damage_covers() {
    let mut server = stopped();
    let files = contents(&server.data());
    let sealed = first_of(&files, ".log");
    let live = files.keys().rfind(|path| path.extension().is_some_and(|it| it == "log")).unwrap();
    for path in [&sealed, live] {
        let mut lost = Vec::new();
        // The live segment may hold little more than the last record.
        let cut = memchr::memmem::find(&files[path], b"untouched").unwrap_or(100_001);
        for blow in ["header", "first page", "cut", "delete"] {
            restore(&server, &files);
            match blow {
                "header" => flip(path, 30),
                "first page" => {
                    fs::write(path, [&[0; 4096], &files[path][4096..]].concat()).unwrap()
                }
                "cut" => fs::write(path, &files[path][..cut]).unwrap(),
                _ => fs::remove_file(path).unwrap(),
            }
            let checked = verify(&server, &["--json"]);
            assert_eq!(
                (checked.code, &lines(&checked)[0]["file"]),
                (Some(1), &path.to_str().into())
            );
            lost.push(mend(&mut server));
            server.stop();
        }
        assert!(
            lost[..2] == [0, 0] && 0 < lost[2] && lost[2] <= lost[3] && lost[3] < RECORDS,
            "{lost:?}"
        );
    }
}

#[test]
fn seeded_damage_to_any_file_is_mended() {
    let mut server = stopped();
    // The repair of this leaves a packed segment and one of notes.
    flip(&first_of(&contents(&server.data()), ".log"), 30);
    repair(&server);
    let files = contents(&server.data());
    let is_state = |path: &&PathBuf| {
        !path.ends_with("reserve") && path.extension().is_none_or(|it| it != "damaged")
    };
    let paths: Vec<_> = files.keys().filter(is_state).collect();
    let (packed, mut all_lost) = (first_of(&files, ".packed"), 0);
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        restore(&server, &files);
        for path in [&packed, paths[random.usize(..paths.len())]] {
            let used = files[path].iter().rposition(|&byte| byte != 0).unwrap();
            flip(path, random.usize(..used));
        }
        let lost = mend(&mut server);
        assert!(lost <= 10, "seed {seed} lost {lost} records");
        let left = RECORDS - absent(&numbers(&server.run(&["--json", "read", "orders/**"]))).len();
        assert_eq!(server.json(&["consume", "g", "--limit", &left.to_string()]).len(), left);
        server.stop();
        all_lost += lost;
    }
    assert!(all_lost > 0);
}

#[test]
fn a_bad_map_hides_only_its_segment_and_names_the_cure() {
    let mut server = stopped();
    fs::remove_file(first_of(&contents(&server.data()), ".map")).unwrap();
    server.restart();
    let read = server.run(&["--json", "read", "orders/**"]);
    read.fails(1, "strandlog verify");
    assert_eq!((numbers(&read).last(), gaps(&read)), (Some(&(RECORDS - 1)), 1));
    server.stop();
    assert_eq!(mend(&mut server), 0);
}

#[test]
fn a_torn_tail_is_no_damage() {
    let mut server = Server::start_with(&["--shards", "1"]);
    server.run(&["append", "t/k", "v"]).ok();
    server.stop();
    server.restart();
    server.kill();
    let path = server.data().join("shard-0000/0000000002.log");
    let mut bytes = fs::read(&path).unwrap();
    bytes.copy_within(64..100, 4096);
    fs::write(path, bytes).unwrap();
    assert_eq!(verify(&server, &[]).ok(), "no damage in 1 record\n");
}

#[test]
fn a_missing_shard_leaves_a_gap_and_the_other_is_untouched() {
    let mut server = Server::start();
    crate::fill(&server, (0..40).map(|key| format!("orders/{key}")));
    server.stop();
    fs::remove_dir_all(server.data().join("shard-0001")).unwrap();
    let other = contents(&server.data().join("shard-0000"));
    assert!(
        String::from_utf8(verify(&server, &[]).stdout).unwrap().contains("shard-0001 is missing")
    );
    repair(&server);
    assert!(contents(&server.data().join("shard-0000")) == other);
    server.restart();
    let read = server.run(&["--json", "read", "orders/**"]);
    assert!((1..40).contains(&read.json().len()) && gaps(&read) == 1, "{}", read.stderr);
}

#[test]
fn files_of_another_shard_are_named_and_never_taken_in() {
    let mut server = Server::start();
    crate::fill(&server, (0..40).map(|key| format!("orders/{key}")));
    server.stop();
    let [first, second, aside] = ["shard-0000", "shard-0001", "x"].map(|it| server.data().join(it));
    let swap = || {
        for (from, to) in [(&first, &aside), (&second, &first), (&aside, &second)] {
            fs::rename(from, to).unwrap();
        }
    };
    let is_refused = |misplaced: usize| {
        let before = contents(&server.data());
        let checked = verify(&server, &["--repair", "--yes"]);
        checked.fails(1, "only a backup");
        let findings = String::from_utf8(checked.stdout).unwrap();
        assert_eq!(findings.matches("holds another shard's keys").count(), misplaced, "{findings}");
        assert!(contents(&server.data()) == before);
    };
    swap();
    is_refused(2);
    swap();
    verify(&server, &[]).ok();
    fs::copy(second.join("0000000001.log"), first.join("0000000001.log")).unwrap();
    is_refused(1);
}

#[test]
fn what_a_repair_cannot_mend_or_does_not_know_is_left_untouched() {
    let server = stopped();
    rot(&server, 5);
    let files = contents(&server.data());
    for ending in ["identity", "catalog", "checkpoint", ".table", ".map", ".log", "both catalogs"] {
        restore(&server, &files);
        let cause = if ending == "both catalogs" {
            ["catalog", "catalog.copy"].iter().for_each(|name| flip(&server.data().join(name), 80));
            "only a backup".to_owned()
        } else {
            let path = first_of(&files, ending);
            let mut bytes = files[&path].clone();
            bytes[8] = 99;
            let sum = checksum(&bytes[..60]);
            bytes[60..64].copy_from_slice(&sum.to_le_bytes());
            fs::write(&path, bytes).unwrap();
            format!("{ending}: it has format 99")
        };
        let before = contents(&server.data());
        verify(&server, &["--repair", "--yes"]).fails(1, &cause);
        assert!(contents(&server.data()) == before, "{ending}");
    }
    fs::remove_dir_all(server.data()).unwrap();
    verify(&server, &[]).fails(2, "is no data directory");
    assert!(!server.data().exists());
}
