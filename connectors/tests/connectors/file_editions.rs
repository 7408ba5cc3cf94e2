//! Exports that come in several editions, and logs whose next file only looks like one.

use serde_json::json;

use super::file_identity::Folder;

fn rows(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|n| format!("row {n}\n")).collect()
}

fn table(numbers: impl IntoIterator<Item = u32>) -> String {
    format!("line\n{}", rows(numbers))
}

/// A folder whose `a.csv` has been read, in each way of sharing files among tasks.
fn exports(numbers: impl Iterator<Item = u32> + Clone) -> [Folder; 2] {
    ["a.csv", "*.csv"].map(|path| {
        let mut folder = Folder::new(path, json!({ "format": "csv" }));
        folder.write("a.csv", table(numbers.clone()));
        folder.expect(&rows(numbers.clone()));
        folder
    })
}

#[test]
fn an_edition_that_starts_as_an_older_one_repeats_no_row() {
    for keeps_backup in [false, true] {
        for mut folder in exports(0..100) {
            for (edition, new) in [(table((0..150).rev()), 100..150), (table(0..160), 150..160)] {
                if keeps_backup {
                    folder.rename("a.csv", "a.csv.bak");
                }
                folder.write("a.csv", edition);
                folder.expect(&rows(new));
            }
        }
    }
}

#[test]
fn an_export_that_was_moved_aside_is_an_earlier_edition() {
    for name in ["a_old.csv", "a-2026-03-25.csv", "a.csv.bak"] {
        for edition in [table(0..55), table((0..55).rev())] {
            for mut folder in exports(0..50) {
                folder.rename("a.csv", name);
                folder.write("a.csv", &edition);
                folder.expect(&rows(50..55));
            }
        }
    }
}

#[test]
fn an_export_with_duplicates_is_known_in_another_order() {
    for mut folder in exports((0..90).map(|n| n % 30)) {
        folder.write("a.csv", table((0..91).map(|n| n / 3)));
        folder.expect("row 30");
    }
}

#[test]
fn a_half_written_export_repeats_no_row() {
    for mut folder in exports(0..100) {
        for (length, new) in [(30, 0..0), (45, 0..0), (103, 100..103)] {
            folder.write("a.csv", table(0..length));
            folder.expect(&rows(new));
        }
    }
}

#[test]
fn rows_that_recur_in_what_is_no_edition_are_reported() {
    for mut folder in exports(0..100) {
        folder.write("a.csv", table(60..160));
        folder.expect_with_rejects(&rows(60..160), &["they count twice"]);
    }
    let mut folder = Folder::new("a.txt", json!({ "follow": true }));
    folder.write("a.txt", rows(0..17_000));
    folder.expect(&rows(0..17_000));
    folder.replace("a.txt", rows(10_000..17_005));
    folder.expect(&rows(10_000..17_005));
    assert!(folder.harness().errors("in").concat().contains("they count twice"));
}

#[test]
fn recurring_lines_of_a_rotated_log_are_read_by_any_task() {
    let mut folder = Folder::new("*.log", json!({}));
    for day in 1..9 {
        let text = format!("run of day {day}\n{}", rows(0..10));
        folder.write("a.log", &text);
        folder.expect(&text);
        folder.rename("a.log", &format!("a.log-2026030{day}"));
    }
}

#[test]
fn heartbeats_are_read_after_a_truncation_and_after_each_rotation() {
    let beats = "heartbeat ok\n".repeat(100);
    for follow in [false, true] {
        let mut folder = Folder::new("a.log", json!({ "follow": follow }));
        for text in [rows(0..3) + &beats, rows(3..6) + &beats] {
            folder.write("a.log", &text);
            folder.expect(&text);
        }

        let mut folder = Folder::new("a.log", json!({ "follow": follow }));
        for _ in 0..4 {
            folder.write("a.log", &beats);
            folder.expect(&beats);
            folder.rename("a.log", "a.log.1");
        }
        folder.rename("a.log.1", "a.log.3");
        ["a.log.2", "a.log.1", "a.log"].iter().for_each(|name| folder.write(name, &beats));
        folder.expect(&beats.repeat(3));
    }
}

#[test]
fn a_log_of_one_repeated_line_is_no_copy_of_another() {
    let mut folder = Folder::new("*.log", json!({}));
    for (name, count) in [("a.log", 500), ("b.log", 3), ("c.log", 500)] {
        folder.write(name, "ok\n".repeat(count));
        folder.expect(&"ok\n".repeat(count));
    }
}

#[test]
fn a_part_is_found_among_files_with_one_banner() {
    let mut folder = Folder::new("*.log", json!({}));
    let log = |numbers| format!("banner\n{}", rows(numbers));
    folder.write("a.log", log(0..9));
    folder.write("b.log", log(10..19));
    folder.expect(&(log(0..9) + &log(10..19)));
    folder.write("part.log", log(10..14));
    folder.write("new.log", log(20..24));
    folder.expect(&log(20..24));
}

#[test]
fn a_log_behind_a_link_is_read_to_its_end_after_a_rotation() {
    let mut folder = Folder::new("a.log", json!({}));
    std::fs::create_dir(folder.path("pod")).unwrap();
    std::os::unix::fs::symlink("pod/0.log", folder.path("a.log")).unwrap();
    folder.write("pod/0.log", rows(0..5));
    folder.expect(&rows(0..5));
    folder.append("pod/0.log", rows(5..9));
    folder.rename("pod/0.log", "pod/0.log.1");
    folder.write("pod/0.log", rows(9..12));
    folder.expect(&rows(5..12));
    folder.expect("");
}

#[test]
fn a_new_rotated_file_that_cannot_be_unpacked_is_rejected() {
    let mut folder = Folder::new("a.log", json!({}));
    folder.write("a.log.2.xz", b"\xfd7zXZ\0\0\x04old");
    folder.write("a.log", rows(0..5));
    folder.expect(&rows(0..5));
    folder.write("a.log.1.xz", b"\xfd7zXZ\0\0\x04new");
    folder.write("a.log", rows(9..12));
    folder.expect_with_rejects(&rows(9..12), &["cannot be unpacked"]);
    folder.expect("");
}
