//! What could be read in two ways is refused with the option that settles it, and read with that.

use serde_json::json;

use super::options::{CellOptions, FieldOptions, TextOptions};
use super::reader::{FileFormat, Item, Layout, Mark, Reader};
use super::tests::{read, read_from};
use super::{json, nginx};

const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

/// From the options of a spout. The format is CSV by default.
fn layout(outputs: &str, with: serde_json::Value) -> Layout {
    fn get<T: serde::de::DeserializeOwned>(with: &serde_json::Value, key: &str) -> Option<T> {
        serde_json::from_value(with[key].clone()).unwrap()
    }
    let options = TextOptions {
        format: get(&with, "format").unwrap_or(FileFormat::Csv),
        encoding: None,
        header: get(&with, "header").unwrap_or(true),
        skip_lines: get(&with, "skip_lines").unwrap_or(0),
        totals: get(&with, "totals").unwrap_or_default(),
        cells: CellOptions {
            delimiter: get(&with, "delimiter"),
            quotes: get(&with, "quotes"),
            escape: get(&with, "escape"),
        },
        fields: FieldOptions {
            types: &get(&with, "types").unwrap_or_default(),
            optional: &[],
            notation: &get(&with, "notation").unwrap_or_default(),
        },
    };
    let is_live = with["follow"] == true;
    let outputs: Vec<_> = outputs.split(' ').map(String::from).collect();
    Layout { is_live, is_endless: is_live, ..options.layout(&outputs).unwrap() }
}

/// An expected record is its values between `|`. One that starts with `!` is part of a refusal.
#[track_caller]
fn check(outputs: &str, with: serde_json::Value, text: &str, expected: &[&str]) {
    let found = read(&layout(outputs, with), text);
    let is_met = |(found, expected): (&String, &&str)| match (
        serde_json::from_str::<Vec<serde_json::Value>>(found),
        expected.strip_prefix('!'),
    ) {
        (Err(_), Some(cause)) => found.contains(cause),
        (Ok(values), None) => {
            let show = |it: &serde_json::Value| it.as_str().map_or(it.to_string(), Into::into);
            values.iter().map(show).eq(expected.split('|'))
        }
        _ => false,
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_met), "{found:#?}");
}

#[test]
fn one_odd_cell_changes_no_other() {
    for follow in [false, true] {
        let with = json!({ "types": { "x": "decimal" }, "follow": follow });
        let text = "id,x\na,1.859\nb,\"1,8\"\nc,1.859\n";
        check("x", with, text, &["1.859", "1.8", "1.859"]);
        let with = json!({ "types": { "at": "timestamp" }, "follow": follow });
        let text = "at\n30/06/2026\n01/02/2026\n";
        check("at", with, text, &["2026-06-30T00:00:00Z", "!day-first"]);
    }
}

#[test]
fn a_point_that_may_part_thousands_needs_the_mark() {
    let text = "id;x\na;1.200\nb;300\n";
    check("x", json!({}), text, &["!notation: { decimal", "300"]);
    check("x", json!({ "notation": { "decimal": "," } }), text, &["1200", "300"]);
    check("x", json!({ "notation": { "decimal": "." } }), text, &["1.200", "300"]);
    check("x", json!({ "types": { "x": "text" } }), text, &["1.200", "300"]);
    check("x", json!({ "types": { "x": "integer" } }), "x\n1.000\n2.0\n", &["!thousands", "2"]);
    for follow in [false, true] {
        let with = json!({ "types": { "x": "decimal" }, "follow": follow });
        let text = "x\ty\n2,5\t1\n3,5\t1\n1.200\t1.200\n";
        check("x y", with, text, &["2.5|1", "3.5|1", "!field \"x\""]);
    }
}

#[test]
fn one_number_that_groups_by_points_casts_doubt_and_a_few_commas_do_not() {
    let german = "id\tp\n1\t1.200\n2\t1.234,50\n3\t300\n";
    let typed = json!({ "types": { "p": "decimal" } });
    check("p", typed.clone(), german, &["!notation: { decimal", "1234.5", "300"]);
    check("p", json!({}), german, &["!notation: { decimal", "1.234,50", "300"]);
    let [good, stray] = ["1,1.859\n".repeat(15), "1,\"1,8\"\n".repeat(2)];
    let texts = [german.into(), format!("id,p\n{good}{stray}"), format!("id,p\n{stray}{good}")];
    check("p", typed.clone(), &texts[1], &[&["1.859"; 15][..], &["1.8"; 2]].concat());
    check("p", typed.clone(), &texts[2], &[&["1.8"; 2][..], &["1.859"; 15]].concat());
    let finite = layout("p", typed);
    let live = Layout { is_live: true, is_endless: true, ..finite.clone() };
    for text in texts {
        let read = |layout, resume| read_from(layout, text.as_bytes(), usize::MAX, resume);
        let all = read(&finite, Mark::default());
        assert_eq!(read(&live, Mark::default()), all);
        assert_eq!(read(&live, all[0].1), all[1..]);
    }
}

#[test]
fn points_between_thousands_that_come_too_late_for_the_rows_above_are_reported() {
    let text = |rows: usize| {
        format!("id,p\n{}2,\"1.234,50\"\n3,1.200\n4,\"2.000,5\"\n", "1,1.200\n".repeat(rows))
    };
    for (follow, text, step) in [(false, text(5000), 999), (true, text(1), 1)] {
        let layout = layout("p", json!({ "types": { "p": "decimal" }, "follow": follow }));
        let found = read_from(&layout, text.as_bytes(), step, Mark::default());
        let [.., late, doubted, clear] = &found[..] else { panic!("{found:?}") };
        assert!(late.0.contains("in the rows above"), "{late:?}");
        assert!(doubted.0.contains("thousands mark"), "{doubted:?}");
        assert_eq!(clear.0, "[2000.5]");
        let resumed = read_from(&layout, text.as_bytes(), step, late.1);
        assert_eq!(resumed, [doubted.clone(), clear.clone()]);
    }
}

#[test]
fn text_with_points_is_kept_in_a_table_with_semicolons() {
    for text in ["1.2.3", "1.20", "0.125", "192.168.100.200", "25.03.2026", "1234.567", "v1.200"] {
        for with in [json!({}), json!({ "notation": { "decimal": "," } })] {
            check("x", with, &format!("id;x\n1;{text}\n"), &[text]);
        }
    }
}

#[test]
fn a_delimiter_is_taken_only_where_the_text_shows_it() {
    let bare = json!({ "header": false });
    check("a b", bare.clone(), "1,red;green\n", &["!set `delimiter`"]);
    check("a b", bare.clone(), "1,red;green\n2,blue\n", &["!set `delimiter`", "2|blue"]);
    for kind in ["integer", "decimal", "text"] {
        let with = json!({ "header": false, "types": { "b": kind } });
        check("a b", with, "a;7,5\nb;8,25\nc;3\n", &["!`delimiter`", "!`delimiter`", "c|3"]);
    }
    check("a b", bare, "x;y\n1,red\n2,blue\n", &["!parted by ';'", "1|red", "2|blue"]);
    check("a b", json!({ "header": false, "delimiter": ";" }), "1,red;green\n", &["1,red|green"]);
    check("a", json!({}), "a,b;a\n1,2;3\n", &["!set `delimiter`"]);
}

#[test]
fn a_row_above_the_header_is_refused_and_a_title_is_not() {
    let text = "Orders,\nann,1\nbob,\nname,n\ncy,3\n";
    check("name n", json!({}), text, &["!line 2 looks like a row", "!`skip_lines`", "cy|3"]);
    check("name n", json!({ "skip_lines": 3 }), text, &["cy|3"]);
    check("name", json!({}), "Staff\n\nann\nname\ncy\n", &["!line 3 looks like a row", "cy"]);
    check("a", json!({}), "Exported,today\n# by ann\na,b,c\n1,2,3\n", &["1"]);
    check("a", json!({}), "Sales, March\nExported:,today\na,b\n1,2\n", &["1"]);
    check("a b", json!({ "header": false, "skip_lines": 1 }), "x;y\n1,2\n", &["1|2"]);
}

#[test]
fn a_lone_value_above_the_header_is_refused_if_it_is_like_those_below() {
    for follow in [false, true] {
        let table = |above: &str, expected| {
            let text = format!("{above}\nname,n\nbob,3\n");
            check("name n", json!({ "follow": follow }), &text, expected);
        };
        table("ann,", &["!line 1 looks like a row", "bob|3"]);
        table("Orders,\nann,", &["!line 2 looks like a row", "bob|3"]);
        for title in ["Orders,", "open orders,", "orders,\n,", "orders,\n", "orders"] {
            table(title, &["bob|3"]);
        }
    }
}

#[test]
fn a_name_in_a_header_may_have_a_line_break() {
    let text = "\"Orders\nid,\"Amount\n(EUR)\"\n1,2\n";
    check("id amount_eur", json!({}), text, &["1|2"]);
}

#[test]
fn a_header_in_another_order_is_refused_with_the_rows_below_it() {
    let text = "a,b\n1,2\nA,B\nb,a\n20,10\n\na,b\n3,4\n";
    check("a b", json!({}), text, &["1|2", "!is the header", "!stands below", "3|4"]);
    check("a", json!({}), text, &["1", "!is the header", "!stands below", "3"]);
    let text = "a,b,c\nb,a,3\n\u{feff}x,B,A\n1,2,3\n";
    check("a b", json!({}), text, &["b|a", "!is the header", "!stands below"]);
    let text = format!("a,b\nb,a\n{}", "20,10\n".repeat(20_000));
    let resume = Mark { offset: text.len() as u64 - 6, line: 20_001 };
    let found = read_from(&layout("a b", json!({})), text.as_bytes(), 999, resume);
    assert!(matches!(&found[..], [(last, _)] if last.contains("stands below")), "{found:?}");
}

#[test]
fn an_identifier_is_no_label_of_totals() {
    let names = "report_total total_count sum2 total.count total-sales report-total /total sum-1";
    for follow in [false, true] {
        for name in names.split(' ') {
            let text = format!("name,n\n{name},7\nann,1\n{name},9\n");
            check("name", json!({ "follow": follow }), &text, &[name, "ann", name]);
        }
    }
    for value in ["user42", "A12", "Station 5"] {
        check("b", json!({}), &format!("a,b\nsum,{value}\n"), &[value]);
    }
    for row in ["Sub-total,1", "** Total **,USD 1", "Total 2026:,R$1", "Total: all rows,EUR1"] {
        check("a", json!({}), &format!("a,b\n{row}\n"), &["!row of totals"]);
    }
}

#[test]
fn totals_and_the_notes_below_them_are_no_records() {
    let text = "name,n\nann,12\nTotal,12\n\nEnd of report,\n";
    for follow in [false, true] {
        let expected = ["ann|12", "!row of totals", "!note below"];
        check("name n", json!({ "follow": follow }), text, &expected);
    }
    check("name n", json!({ "totals": "skip" }), text, &["ann|12"]);
    check("name n", json!({ "totals": "read" }), text, &["ann|12", "Total|12", "End of report|"]);
    for row in ["TOTAL:,$12", "Grand Total,12", "\"Total (1 row)\",\"1,200.00\"", "Summe,12 EUR"] {
        check("name", json!({}), &format!("name,n\nann,12\n{row}"), &["ann", "!row of totals"]);
    }
    let text = "name,n\nTotal,1\nSubtotal,1\nann,2\nbob,\nTotal Wine,3\n";
    check("name", json!({}), text, &["Total", "!row of totals", "ann", "bob", "Total Wine"]);
}

#[test]
fn a_row_of_units_is_no_record() {
    let text = "name,kg,price\n,(kg),$\nann,1,2\n";
    check("name", json!({}), text, &["!row of units", "ann"]);
    check("name", json!({ "totals": "skip" }), text, &["ann"]);
    check("b", json!({}), "a,b\n,x\n", &["x"]);
    check("currency", json!({}), "name,currency\n,$\nann,€\n", &["$", "€"]);
}

#[test]
fn a_note_is_refused_after_a_resume_far_into_a_table() {
    let text = format!("name,n\n{}Total,12\nEnd of report,\n", "\"a\nb\",1\n".repeat(9000));
    let resume = Mark { offset: text.find("End").unwrap() as u64, line: 18_002 };
    let found = read_from(&layout("name n", json!({})), text.as_bytes(), 999, resume);
    let [(note, _)] = &found[..] else { panic!("{found:?}") };
    assert!(note.starts_with("line 18003 looks like a note"), "{note}");
}

#[test]
fn stray_quotes_do_not_merge_rows() {
    for delimiter in ["\t", ",", ";"] {
        let text = "id,t\n1,\"big\n2,x\n3,5\"\n4,y\n".replace(',', delimiter);
        check("id t", json!({}), &text, &["!`quotes: false`", "4|y"]);
        check("id t", json!({ "quotes": false }), &text, &["1|\"big", "2|x", "3|5\"", "4|y"]);
        check("id", json!({ "quotes": true }), &text, &["1", "4"]);
    }
    for cell in ["two\nlines", "Main St\nBerlin, DE", "a\nb,c", "a,b\n\nc"] {
        check("t", json!({}), &format!("id,t\n1,\"{cell}\"\n"), &[cell]);
    }
}

#[test]
fn a_long_cell_reads_alike_in_a_live_table_however_it_arrives() {
    let cell = "x\n".repeat(150);
    check("t", json!({ "follow": true }), &format!("id,t\n1,\"{cell}\"\n"), &[&cell]);
}

#[test]
fn an_escape_is_read_once_it_is_named() {
    let text = r#"id,t
1,"say \"hi\", ok"
2,"C:\dir\\"
3,a\,b\
c
4,"both ""ways\""
"#;
    let expected = ["1|say \"hi\", ok", "2|C:\\dir\\", "3|a,b\nc", "4|both \"ways\""];
    check("id t", json!({ "escape": "\\" }), text, &expected);
    assert!(read(&layout("id t", json!({})), text)[0].contains(r"escape: '\'"));
}

/// Local times on the day that Berlin's clocks go back, and what they are in UTC.
#[track_caller]
fn check_night(with: serde_json::Value, local: &str, utc: &str) {
    let expected: Vec<_> = (utc.split(' '))
        .map(|time| match time {
            "?" => "!repeated_hour".to_owned(),
            _ if time.starts_with('2') => format!("2026-10-24T{time}:00Z"),
            _ => format!("2026-10-25T{time}:00Z"),
        })
        .collect();
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    let rows = |row: fn(&str) -> String| local.split(' ').map(row).collect::<String>();
    let mut with = with;
    with["types"] = json!({ "at": "timestamp" });
    with["notation"]["timezone"] = BERLIN.into();
    check(
        "at",
        with.clone(),
        &format!("at\n{}", rows(|it| format!("2026-10-25 {it}\n"))),
        &expected,
    );
    with["format"] = "jsonl".into();
    check("at", with, &rows(|it| format!("{{\"at\":\"2026-10-25 {it}\"}}\n")), &expected);
}

#[test]
fn the_order_of_records_settles_a_repeated_hour() {
    for follow in [false, true] {
        let night = |local, utc| check_night(json!({ "follow": follow }), local, utc);
        night("01:30 02:00 02:30 02:00 02:30 03:00", "23:30 00:00 00:30 01:00 01:30 02:00");
        night("01:45 02:15 02:45 02:15 02:45 03:15", "23:45 00:15 00:45 01:15 01:45 02:15");
        night("03:00 02:30 02:00 02:30 02:00 01:30", "02:00 01:30 01:00 00:30 00:00 23:30");
        night("00:00 01:00 02:00 02:00 03:00", "22:00 23:00 00:00 01:00 02:00");
        night("01:20 01:50 02:20 02:40 02:10 02:30", "23:20 23:50 00:20 00:40 01:10 01:30");
    }
    // A change of the clocks settles the times before it too.
    let night = |local, utc| check_night(json!({}), local, utc);
    night("01:00 01:00 02:00 02:00 02:00 02:00", "23:00 23:00 00:00 00:00 01:00 01:00");
    night("01:59 02:00 02:59 02:00 02:59 03:00", "23:59 00:00 00:59 01:00 01:59 02:00");
    night("01:30 02:10 02:50 02:10 02:50 03:30", "23:30 00:10 00:50 01:10 01:50 02:30");
    night("01:30 02:40 02:20 02:50 02:10", "23:30 00:40 01:20 01:50 ?");
    night("01:58 02:10 02:40 02:05 02:50 03:05", "23:58 00:10 00:40 01:05 01:50 02:05");
    night("02:10 02:40 02:10 02:40", "00:10 00:40 01:10 01:40");
    check_night(json!({ "notation": { "repeated_hour": "second" } }), "02:10", "01:10");
}

#[test]
fn a_record_out_of_order_moves_no_other_in_a_repeated_hour() {
    for follow in [false, true] {
        let night = |local, utc| check_night(json!({ "follow": follow }), local, utc);
        night(
            "01:55 02:05 02:10 02:08 02:15 02:30 02:55",
            "23:55 00:05 00:10 00:08 00:15 00:30 00:55",
        );
        night("01:55 01:50 02:05 02:30 03:10", "23:55 23:50 00:05 00:30 02:10");
        night("01:55 02:05 02:15 02:25 02:05 02:35", "23:55 00:05 00:15 00:25 ? 00:35");
        night("02:59 03:00 02:58 03:01", "? 02:00 01:58 02:01");
    }
}

#[test]
fn a_repeated_time_is_refused_where_both_passes_fit() {
    for follow in [false, true] {
        let night = |local, utc| check_night(json!({ "follow": follow }), local, utc);
        night("00:10 02:30 05:00", "22:10 ? 04:00");
        night("01:40 02:50 02:55 03:10", "23:40 ? ? 02:10");
        night("02:10 02:40 03:10", "? ? 02:10");
        night("09:00 00:30 07:00 01:50 02:10", "08:00 22:30 06:00 23:50 ?");
        // The clocks may have changed during a pause.
        night("01:55 02:05 02:15 02:25 02:05 02:15 02:30", "23:55 00:05 00:15 00:25 ? ? ?");
    }
}

#[test]
fn a_busy_log_with_some_disorder_is_read_right_through_a_repeated_hour() {
    let with = json!({ "types": { "at": "timestamp" }, "notation": { "timezone": BERLIN } });
    let clock = |at: i32| format!("{:02}:{:02}:{:02}", at / 3600, at / 60 % 60, at % 60);
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        // These are seconds since 23:00 UTC, and the clocks change at 7,200.
        let mut times: Vec<_> = (10..480).map(|step| step * 30 - random.i32(0..150)).collect();
        if seed % 2 == 1 {
            times.reverse();
        }
        let local = |at: i32| clock(if at < 7200 { at + 3600 } else { at });
        let rows: String = times.iter().map(|&at| format!("2026-10-25 {}\n", local(at))).collect();
        let text = format!("at\n{rows}");
        let found = read_from(&layout("at", with.clone()), text.as_bytes(), 999, Mark::default());
        assert_eq!(found.len(), times.len());
        for ((found, _), at) in found.iter().zip(times) {
            let expected = format!("T{}Z", clock((at + 23 * 3600) % 86_400));
            assert!(found.contains(&expected), "seed {seed}: {found} is not {expected}");
        }
    }
}

#[test]
fn a_replayed_record_keeps_its_pass_through_a_repeated_hour() {
    let with = json!({ "types": { "at": "timestamp" }, "notation": { "timezone": BERLIN } });
    let mut reader = Reader::new(layout("at", with), Mark::default());
    reader.push(b"at\n2026-10-25 01:50\n2026-10-25 02:30\n2026-10-25 02:10\n2026-10-25 02:30\n");
    reader.end();
    let mut records = Vec::new();
    while let Some(found) = reader.next() {
        let Item::Record(text, decoder) = found.item else { panic!("a row is refused") };
        let first = format!("{:?}", decoder.values(text, found.end).unwrap());
        records.push((text.to_owned(), found.end, decoder.clone(), first));
    }
    assert_ne!(records[2].3, records[4].3);
    for (text, end, decoder, first) in records.iter().rev() {
        assert_eq!(&format!("{:?}", decoder.values(text, *end).unwrap()), first);
    }
}

#[test]
fn a_key_is_found_only_where_it_has_one_meaning() {
    let jsonl = || json!({ "format": "jsonl" });
    check("id", jsonl(), "{\"_id\":1}\n{\"_id\":1,\"ID\":2}", &["!no key", "2"]);
    check("x", json!({}), "id,x %\n1,2\n", &["!no column \"x\""]);
    check("a", jsonl(), "{\"a\":1,\"a\":2}\n{\"a\":1,\"a\":1}", &["!twice", "1"]);
    let text = r#"{"log.origin":{"file.line":7}}
{"log":{"level":1},"log.origin.file":{"line":8}}
{"log":{"origin.file.line":1},"log.origin":{"file":{"line":2}}}"#;
    check("log.origin.file.line", jsonl(), text, &["7", "8", "!two different values"]);
}

#[test]
fn objects_need_no_line_break_between_them_and_may_have_one_within() {
    let jsonl = || json!({ "format": "jsonl" });
    let text = "{\"n\":1}{\"n\":\"}{\"} {\"n\":3}\n{\"n\":4}{\"n\"\n{\"n\":5}";
    check("n", jsonl(), text, &["1", "}{", "3", "4", "!line 2: it is not", "5"]);
    check("n", jsonl(), "{\"m\": 0,\n \"n\": 1}\n{\"n\": 2}", &["1", "2"]);
    check("n", jsonl(), "{\"m\": 0,\n{\"n\": 2}", &["!line 1", "2"]);
}

#[test]
fn a_word_that_json_lacks_is_named() {
    for word in ["NaN", "nan", "Infinity", "-Infinity", "None"] {
        let cause = json::value(&format!(r#"{{"é":[1, {word}]}}"#)).unwrap_err();
        assert!(cause.contains(&format!("`{word}`")), "{cause}");
    }
}

#[test]
fn an_access_log_gives_the_client_or_is_refused() {
    let client = |start: &str, end: &str| {
        let line = format!(r#"{start} [25/Mar/2026:14:05:00 +0000] "GET / HTTP/1.1" 200 5{end}"#);
        nginx::split(&line, true).ok().and_then(|parts| Some(parts[0]?.to_owned()))
    };
    for start in [
        "192.0.2.7 - -",
        "192.0.2.7 ident ann",
        "192.0.2.7:51234 - -",
        "shop.example:443 192.0.2.7 - -",
        "shop.example 192.0.2.7 - ann lee",
        "203.0.113.1:80 192.0.2.7 - -",
        "192.0.2.7, 198.51.100.3 - -",
        "192.0.2.7,198.51.100.3 - -",
        "shop.example:443 192.0.2.7, 198.51.100.3, 10.0.0.1 - -",
    ] {
        assert_eq!(client(start, "").as_deref(), Some("192.0.2.7"), "{start}");
    }
    assert_eq!(client("shop.example:443 2001:db8::7 - -", "").unwrap(), "2001:db8::7");
    for start in [
        "10.0.0.1 192.0.2.7 - -",
        "10.0.0.1 - 192.0.2.7 - -",
        "shop.example:443 - -",
        "unknown, 192.0.2.7 - -",
        "May  4 08:00:01 web nginx: 192.0.2.7 - -",
    ] {
        assert_eq!(client(start, ""), None, "{start}");
    }
    for end in [r#" "-" "Mozil"#, r#" 0.1 "-" "curl""#, r#" "-" "a"::1 - - [x] "GET /" 200 1"#] {
        assert_eq!(client("192.0.2.7 - -", end), None, "{end}");
    }
}

#[test]
fn random_texts_read_alike_however_they_are_cut_and_wherever_they_resume() {
    let rows = "a,b|b|1,2|\"|\"x|y\"|,|;|\t|\\|1.200|\"2,5\"|Total,1|Subtotal,1|note,|é| |\n|\n|\n|\r\n|\r";
    let objects = r#"{"a":1,"b":2}|{"a":"}{","b":{}}|{|}|[|]|,|"|\|"a":1|NaN| |
|
"#;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut with, start, pieces) = match seed % 4 {
            0 => (json!({ "format": "jsonl" }), "", objects),
            1 => (json!({ "header": false }), "", rows),
            2 => (json!({ "escape": "\\" }), "a,b\n", rows),
            _ => (json!({}), "a,b\n", rows),
        };
        with["follow"] = random.bool().into();
        let pieces: Vec<_> = pieces.split('|').collect();
        let text: String = (0..25).map(|_| pieces[random.usize(..pieces.len())]).collect();
        println!("seed {seed}");
        // `read` asserts that each way of reading gives the same.
        read(&layout("a b", with), format!("{start}{text}"));
    }
}

#[test]
fn a_row_with_an_id_and_a_time_is_a_record_whatever_its_label() {
    let rows = "id,k,at,x,y\n7,a,2026-10-24,1,5\n8,Total,2026-10-25,1,\n";
    check("k", json!({}), rows, &["a", "Total"]);
}

#[test]
fn an_empty_value_in_quotes_is_a_record_of_a_lone_column() {
    check("k", json!({}), "k\na\n\"\"\n\nb\n", &["a", "", "b"]);
}

#[test]
fn a_row_that_sums_those_above_and_says_so_is_no_record() {
    let report =
        "r,name,x\nEast,a,5\nEast,b,7\nEast Total,,12\nWest,c,1\nWest Total,,1\nGrand Total,,13\n";
    check("x", json!({ "totals": "skip" }), report, &["5", "7", "1"]);
    check("x", json!({ "totals": "read" }), report, &["5", "7", "12", "1", "1", "13"]);
    let rows = "r,x,unit\nE,\"1,000.10\",EUR\nE,0.2,EUR\n";
    for label in [
        "Total,#,EUR",
        "Total for East,#,",
        "East Total,#,EUR",
        "Total East,#,",
        ",#,",
        "E,#,Total",
    ] {
        let text = format!("{rows}{}\n", label.replace('#', "$1000.30"));
        check("r", json!({}), &text, &["E", "E", "!row of totals"]);
        let text = format!("{rows}{}\n", label.replace('#', "9"));
        check("x", json!({}), &text, &["1,000.10", "0.2", "9"]);
    }
}

#[test]
fn a_record_that_happens_to_sum_those_above_is_read() {
    for rows in ["Total Energies,12", "c,12", "report_total,12", ",12\nd,1"] {
        let text = format!("name,x\na,5\nb,7\n{rows}\n");
        let amounts: Vec<_> =
            text.lines().skip(1).map(|it| it.split_once(',').unwrap().1).collect();
        check("x", json!({}), &text, &amounts);
    }
    for text in [
        "id,name,x\n1,a,1\n2,b,1\n3,Colgate Total,4\n",
        "name,n,x\na,1,1\nb,1,1\nColgate Total,2,4\n",
    ] {
        check("x", json!({}), text, &["1", "1", "4"]);
    }
    check("x", json!({}), "name,x\na,5\nHotel Total,5\n", &["5", "5"]);
    check("x", json!({}), "name,x\n,5\nb,7\n,12\n", &["5", "7", "12"]);
}

#[test]
fn a_year_of_four_digits_is_not_read_from_two() {
    let with = json!({ "types": { "d": "timestamp" }, "notation": { "dates": "%d/%m/%Y" } });
    check("d", with, "d\n25/03/26\n01/01/0001\n", &["!`%y`", "0001-01-01T00:00:00Z"]);
}

#[test]
fn a_declared_decimal_comma_holds_in_a_field_with_no_type() {
    let with = json!({ "notation": { "decimal": "," } });
    let text = "id;x\n1;2,5\n2;-1.234,50\n3;1,2,3\n4;Doe, J\n";
    check("x", with, text, &["2.5", "-1234.50", "1,2,3", "Doe, J"]);
}
