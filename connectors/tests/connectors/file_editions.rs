//! Exports that come in several editions, and logs whose next file only looks like one.

use std::time::{Duration, SystemTime};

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
        folder.write("a.csv", table((60..160).rev()));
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

#[test]
fn an_export_of_the_latest_rows_repeats_none() {
    for mut folder in exports(0..100) {
        folder.write("a.csv", table(80..180));
        folder.expect(&rows(100..180));
    }
}

#[test]
fn an_export_that_is_saved_in_another_form_repeats_no_row() {
    let forms = [
        ("csv", "line,n\n", ["row #,#\n", "\"row #\";\"#\"\r\n"], "line;n\r\n"),
        ("jsonl", "", ["{\"line\":\"row #\"}\n", "{ \"line\": \"row #\" }\n"], ""),
    ];
    for (format, header, [row, other_row], other_header) in forms {
        let text = |row: &str, count| -> String {
            (0..count).map(|n: u32| row.replace('#', &n.to_string())).collect()
        };
        let mut folder = Folder::new("a", json!({ "format": format }));
        folder.write("a", header.to_owned() + &text(row, 20));
        folder.expect(&rows(0..20));
        folder.write("a", other_header.to_owned() + &text(other_row, 21));
        folder.expect("row 20");
    }
}

#[test]
fn cumulative_exports_that_come_together_repeat_no_row() {
    for [second, third] in [[110, 120], [120, 110]] {
        let mut folder = Folder::new("*.csv", json!({ "format": "csv" }));
        folder.write("1.csv", table(0..100));
        folder.expect(&rows(0..100));
        folder.write("2.csv", table(0..second));
        folder.write("3.csv", table(0..third));
        folder.expect(&rows(100..120));
    }
}

#[test]
fn an_edition_repeats_no_blank_line() {
    let mut folder = Folder::new("a.txt", json!({}));
    let text = "a\n\nb\n\nc\n";
    folder.write("a.txt", text);
    folder.expect(text);
    folder.write("a.txt", format!("x\n{text}\n"));
    folder.expect("x\n\n");
}

#[test]
fn a_followed_export_may_pause_half_written_or_be_edited_in_place() {
    let mut folder = Folder::new("a.csv", json!({ "format": "csv", "follow": true }));
    folder.write("a.csv", table(0..9000));
    folder.expect(&rows(0..9000));
    let mut file = std::fs::File::options().write(true).open(folder.path("a.csv")).unwrap();
    let edited = table(0..9001).replace("row 8000\n", "ROW 8000\n");
    std::io::Write::write_all(&mut file, edited.as_bytes()).unwrap();
    folder.expect("ROW 8000\nrow 9000");
    assert!(folder.harness().errors("in").concat().contains("changes or lacks records"));

    let mut folder = Folder::new("a.csv", json!({ "format": "csv", "follow": true }));
    folder.write("a.csv", table(0..100));
    folder.expect(&rows(0..100));
    folder.write("a.csv", table(0..30));
    folder.expect("");
    folder.append("a.csv", rows(30..102));
    folder.expect(&rows(100..102));
}

#[test]
fn heartbeats_are_read_after_a_copy_and_a_truncation_that_nothing_saw() {
    let beats = |count| "heartbeat ok\n".repeat(count);
    let mut folder = Folder::new("a.log", json!({}));
    folder.write("a.log", beats(10));
    folder.expect(&beats(10));
    folder.copy("a.log", "a.log.1");
    folder.write("a.log", beats(12));
    folder.expect(&beats(12));
    folder.append("a.log", beats(1));
    folder.expect(&beats(1));
}

#[test]
fn the_last_line_of_a_rotated_log_is_read_once_its_writer_has_left() {
    let mut folder = Folder::new("a.log", json!({}));
    folder.write("a.log", "a\nb");
    folder.expect_with_rejects("a", &["may be unfinished"]);
    folder.rename("a.log", "a.log.1");
    let rotated = std::fs::File::open(folder.path("a.log.1")).unwrap();
    rotated.set_modified(SystemTime::now() - Duration::from_secs(3)).unwrap();
    folder.write("a.log", "c\n");
    folder.expect("b\nc");
    folder.expect("");
}

#[test]
fn an_export_with_other_columns_is_reported_if_it_repeats_records() {
    let forms = [
        ("csv", ["line,n\n", "line,n,z\n"], ["row #,#\n", "row #,#,x\n"]),
        ("csv", ["line,n\n", "n,line\n"], ["row #,#\n", "#,row #\n"]),
        ("csv", ["line,n\n", "line\n"], ["row #,#\n", "row #\n"]),
        ("jsonl", ["", ""], ["{\"line\":\"row #\",\"n\":1}\n", "{\"n\":1,\"line\":\"row #\"}\n"]),
    ];
    for (format, headers, forms) in forms {
        for (numbers, causes) in [(0..21, &["they count twice"][..]), (20..40, &[])] {
            let text = |edition: usize, numbers: std::ops::Range<u32>| {
                let rows = numbers.map(|n| forms[edition].replace('#', &n.to_string()));
                headers[edition].to_owned() + &rows.collect::<String>()
            };
            let mut folder = Folder::new("a", json!({ "format": format }));
            folder.write("a", text(0, 0..20));
            folder.expect(&rows(0..20));
            folder.write("a", text(1, numbers.clone()));
            folder.expect_with_rejects(&rows(numbers), causes);
        }
    }
}

#[test]
fn an_edition_that_changes_or_lacks_a_row_is_reported_once() {
    for (row, edit) in [(0, "new\n"), (3, "new\n"), (9, "new\n"), (3, "")] {
        for mut folder in exports(0..10) {
            let edition = table(0..10).replace(&rows([row]), edit);
            folder.write("a.csv", &edition);
            folder.expect_with_rejects(edit, &["changes or lacks records"]);
            folder.write("a.csv", edition + "more\n");
            folder.expect("more");
        }
    }
    for mut folder in exports((0..10).rev()) {
        folder.write("a.csv", table((2..12).rev()));
        folder.expect(&rows(10..12));
    }
}
