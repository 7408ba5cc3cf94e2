use std::collections::BTreeMap;

use encoding_rs::{UTF_16LE, WINDOWS_1252};
use serde_json::json;

use super::frame::MAX_RECORD_BYTES;
use super::options::FieldOptions;
use super::reader::{FileFormat, Item, Layout, Mark, Reader};
use super::*;

fn schema(names: &[String], types: &BTreeMap<String, FieldType>, optional: &[String]) -> Schema {
    FieldOptions { types, optional, notation: &Notation::default() }.schema(names).unwrap()
}

pub fn read_object(schema: &Schema, text: &str) -> Result<Vec<Value>, String> {
    let mut record = Record::default();
    json::read(schema, text, &History::default(), &mut record).map(|()| record.to_values())
}

fn layout(format: FileFormat) -> Layout {
    let names = ["seller_id", "amount", "at"].map(String::from);
    let types = serde_json::from_value(json!({ "amount": "decimal", "at": "timestamp" })).unwrap();
    let schema = schema(&names, &types, &[]);
    Layout { format, schema, has_header: true, ..Layout::default() }
}

/// Each record as JSON, or its fault, with the mark after it.
pub fn read_from(layout: &Layout, bytes: &[u8], step: usize, resume: Mark) -> Vec<(String, Mark)> {
    let mut reader = Reader::new(layout.clone(), resume);
    let mut all = Vec::new();
    let mut rest = bytes;
    let mut has_ended = false;
    loop {
        // Only the whole is read in plain runs, so that the steps hold those to the general reading.
        while let Some(found) = {
            while step == usize::MAX
                && reader.read_plain(|plain| {
                    all.push((Value::List(plain.values.to_values()).to_string(), plain.end));
                    true
                })
            {}
            reader.next()
        } {
            let shown = match found.item {
                Item::Record(text, decoder) => match decoder.values(text, found.end) {
                    Ok(Some(values)) => Value::List(values).to_string(),
                    Ok(None) => continue,
                    Err(why) => format!("line {}: {why}", found.line),
                },
                Item::Bad(_, why) => format!("line {}{why}", found.line),
                Item::Unreadable(why) => why,
            };
            all.push((shown, found.end));
        }
        rest = &rest[rest.len().min(reader.skip_ahead() as usize)..];
        match rest.split_at(step.min(rest.len())) {
            _ if has_ended => return all,
            ([], _) => (reader.end(), has_ended = true).0,
            (next, later) => (reader.push(next), rest = later).0,
        }
    }
}

/// Also checks that neither the size of pushes nor resuming changes anything.
pub fn read(layout: &Layout, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let bytes = bytes.as_ref();
    let whole = read_from(layout, bytes, usize::MAX, Mark::default());
    for step in if bytes.len() < 1000 { &[1, 3, 16][..] } else { &[1 << 20] } {
        assert!(read_from(layout, bytes, *step, Mark::default()) == whole, "by {step}: {whole:?}");
        for (index, (_, mark)) in whole.iter().enumerate().filter(|(_, (_, it))| it.offset > 0) {
            assert!(read_from(layout, bytes, *step, *mark) == whole[index + 1..], "from {mark:?}");
        }
    }
    whole.into_iter().map(|(shown, _)| shown).collect()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

const CLEAN: [&str; 2] =
    [r#"["Zoë",1234.50,"2026-02-01T00:00:00Z"]"#, r#"["b",0.125,"2026-02-25T00:00:00Z"]"#];
const CSV: &str = "seller_id,amount,at\nZoë,1234.50,2026-02-01\nb,0.125,2026-02-25\n";
const JSONL: &str = r#"{"seller_id":"Zoë","amount":1234.50,"at":"2026-02-01"}
{"seller_id":"b","amount":0.125,"at":"2026-02-25"}
"#;

#[test]
fn every_ending_and_encoding_reads_alike_in_every_format() {
    let formats = [
        (FileFormat::Lines, "é😀\n\nz\n", &[r#"["é😀"]"#, r#"[""]"#, r#"["z"]"#][..]),
        (FileFormat::Csv, CSV, &CLEAN),
        (FileFormat::Jsonl, JSONL, &CLEAN),
    ];
    for (format, clean, expected) in formats {
        for text in
            [clean.trim_end().into(), clean.replace('\n', "\r\n"), clean.replace('\n', "\r")]
        {
            let marked = format!("\u{feff}{text}");
            let wide = [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)];
            for bytes in [text.as_bytes(), marked.as_bytes(), &wide[0], &wide[1]] {
                assert_eq!(read(&layout(format), bytes), expected);
            }
        }
        assert_eq!(read(&layout(format), ""), [""; 0]);
    }
}

#[test]
fn an_encoding_with_no_mark_is_declared_and_never_guessed() {
    let declared = |encoding| Layout { encoding: Some(encoding), ..layout(FileFormat::Csv) };
    let western = WINDOWS_1252.encode(CSV).0;
    assert_eq!(read(&declared(WINDOWS_1252), &western), CLEAN);
    assert_eq!(read(&declared(UTF_16LE), utf16(CSV, u16::to_le_bytes)), CLEAN);
    let undeclared = read(&layout(FileFormat::Csv), &western);
    assert!(undeclared[0].starts_with("line 2 is not valid UTF-8 at column 3"), "{undeclared:?}");
    assert_eq!(undeclared[1], CLEAN[1]);
    for bytes in [&b"a\0b\0"[..], b"\xff\xfe\0\0a\0\0\0"] {
        assert!(read(&layout(FileFormat::Lines), bytes).concat().contains("NUL bytes"));
    }
    let lone_surrogate = read(&layout(FileFormat::Lines), b"\xff\xfea\0\n\0\0\xd8\n\0b\0");
    assert!(lone_surrogate[1].contains("not valid UTF-16LE") && lone_surrogate[2] == r#"["b"]"#);
}

#[test]
fn a_table_as_people_save_it_reads_as_the_clean_one() {
    for text in [
        "sep=;\nOrders, February\n\nSeller ID;AMOUNT ;At\nZoë;1.234,50;01.02.2026\n\nb;0,125;25.02.2026\n;;\n",
        "at\tnote\tamount\tsellerId\nFeb 1, 2026\t\t1,234.50\tZoë\n2/25/2026\t5\" nail\t0.125\tb",
        "\"seller_id\", \"amount\", at,\n Zoë , \"1,234.50\", 01.02.2026,\n  \nb, 0.125, 25/02/2026",
        "seller_id|amount|at|note\nZoë|1234.50|1 Feb 2026|\"two\n\"\"lines\"\"\"\nseller_id|amount|at|note\nb|0.125|2026/02/25|",
    ] {
        assert_eq!(read(&layout(FileFormat::Csv), text), CLEAN, "{text}");
    }
    let bare = Layout { has_header: false, ..layout(FileFormat::Csv) };
    assert_eq!(read(&bare, "Zoë;1234,50;2026-02-01\nb;0,125;2026-02-25"), CLEAN);
}

#[test]
fn a_bad_row_costs_one_line_and_names_its_cause() {
    let rows = [
        ("\"open,1,2026-02-01", "quote that is not closed"),
        ("a,1", "2 cell(s), and the table has 3"),
        ("a,1,5,2026-02-01", "4 cell(s)"),
        ("\"a\"b,1,2026-02-01", "text after a closing quote"),
        ("a,n/a,2026-02-01", r#"field "amount" holds "n/a", which is not a number"#),
        ("a,1,03/04/2026", "day or the month first"),
    ];
    for (row, cause) in rows {
        for last in ["b,0.125,2026-02-25", "\"b\",0.125,2026-02-25"] {
            let text = format!("seller_id,amount,at\n{row}\n{last}\nTotal,1.125,\n\n");
            let [bad, good, totals] = &read(&layout(FileFormat::Csv), text)[..] else { panic!() };
            assert!(bad.starts_with("line 2: ") && bad.contains(cause), "{bad}");
            assert_eq!(good, CLEAN[1]);
            assert!(totals.starts_with("line 4 looks like a row of totals"));
        }
    }
}

#[test]
fn a_header_that_lacks_a_column_or_has_it_twice_is_named() {
    let cause = |text| read(&layout(FileFormat::Csv), text).concat();
    let lacking = cause("Orders\nseller_id,price,at\na,1,2026-02-01\n");
    assert!(
        lacking.contains(r#"line 2 "seller_id,price,at", has no column "amount""#),
        "{lacking}"
    );
    assert!(cause("seller_id,Amount,AMOUNT,at\n").contains("more than one column"));
}

#[test]
fn json_as_people_save_it_reads_as_the_clean_one() {
    let (one, two) = JSONL.trim().split_once('\n').unwrap();
    let indented = JSONL.replace('{', "{\r\n  ").replace(',', ",\r\n  ").replace('}', "\r\n}");
    let respelled = r#"{"AT":1769904000,"x":{"}":[]},"Amount":"1.234,50","sellerId":"Zo\u00eb"}"#;
    for text in [format!("[{one},{two}]"), format!("[\n{one},\n{two}\n]\n"), indented]
        .into_iter()
        .chain([format!("\n{respelled} \n \n{two}")])
    {
        assert_eq!(read(&layout(FileFormat::Jsonl), &text), CLEAN, "{text}");
    }
    let deep = format!(r#"{{"seller_id":{}1{}}}"#, "[".repeat(70), "]".repeat(70));
    let bad = [
        ("{\"a\":", "not a JSON object"),
        ("[1]", "not a JSON"),
        ("{}", "no key"),
        (&deep, "nests"),
    ];
    for (line, cause) in bad {
        let [bad, good] = &read(&layout(FileFormat::Jsonl), format!("{line}\n{two}"))[..] else {
            panic!()
        };
        assert!(bad.starts_with("line 1: ") && bad.contains(cause) && good == CLEAN[1], "{bad}");
    }
}

#[test]
fn json_values_keep_their_digits_and_are_found_by_path() {
    let names = ["user.id", "price", "tags", "note"].map(String::from);
    let schema = schema(&names, &BTreeMap::new(), &names[3..]);
    let text = r#"{"user":{"id":18446744073709551616},"price":0.10,"tags":[1.0,{"a":null}]}"#;
    let values = Value::List(read_object(&schema, text).unwrap());
    assert_eq!(values.to_string(), r#"[18446744073709551616,0.10,[1.0,{"a":null}],null]"#);
}

#[test]
fn a_record_of_too_many_objects_is_refused() {
    let names = ["a", "b"].map(String::from);
    let schema = schema(&names, &BTreeMap::new(), &[]);
    let text = |b| format!(r#"{{"a":[{}0],"b":{b}}}"#, "{},".repeat(1 << 18));
    assert!(read_object(&schema, &text("0")).is_ok());
    assert!(read_object(&schema, &text("{}")).is_err_and(|why| why.contains("262144 objects")));
}

#[test]
fn a_line_past_the_limit_is_refused_and_the_next_is_whole() {
    let longest = "x".repeat(MAX_RECORD_BYTES);
    let text = format!("{longest}y\r\n{longest}{longest}\r\nz\n{longest}y");
    let too_long = |line| format!("line {line} is longer than 4 MiB");
    let expected = [too_long(1), too_long(2), r#"["z"]"#.into(), too_long(4)];
    assert_eq!(read(&layout(FileFormat::Lines), text), expected);
}

#[test]
fn an_element_that_is_no_object_costs_itself_alone() {
    let (one, two) = JSONL.trim().split_once('\n').unwrap();
    let all = read(&layout(FileFormat::Jsonl), format!(r#"[{one},null,"a,b",{two}]"#));
    assert!(all.len() == 4 && all[0] == CLEAN[0] && all[3] == CLEAN[1], "{all:?}");
}

#[test]
fn a_title_that_is_the_name_of_the_only_field_is_not_the_header() {
    let schema = schema(&["sales".into()], &BTreeMap::new(), &[]);
    let layout = Layout { schema, ..layout(FileFormat::Csv) };
    assert_eq!(read(&layout, "Sales\n\nRegion,Sales\nnorth,5\n"), [r#"["5"]"#]);
    assert_eq!(read(&layout, "Sales\n1,5\n"), [r#"["1,5"]"#]);
}
