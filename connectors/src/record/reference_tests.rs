//! Holds the readers and the writer to plain references, on seeded texts both sound and broken.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use storm_runtime::internal::decimal_ref;
use storm_runtime::{Timestamp, Value, ValueRef, Values};

use super::dialect::{Broken, Dialect, Quotes};
use super::history::History;
use super::names::fold;
use super::options::FieldOptions;
use super::reader::{FileFormat, Layout, Mark};
use super::shortcut::Shortcut;
use super::tests::{read_from, read_object};
use super::{FieldType, Notation, Record, Schema, json, search};

const CASES: usize = 20_000;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Up to `most` of the pieces, end to end.
fn mix(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pick(rng, pieces)).collect()
}

/// `text` with one character taken out, replaced by one of `noise`, or preceded by one.
fn damage(rng: &mut Rng, text: &str, noise: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    let start = rng.usize(..=characters.len());
    let end = characters.len().min(start + rng.usize(..2));
    let noise: Vec<char> = noise.chars().collect();
    let added = (rng.u8(..4) > 0).then(|| noise[rng.usize(..noise.len())]);
    characters.splice(start..end, added);
    characters.into_iter().collect()
}

fn schema(names: &[&str], kind: Option<FieldType>, notation: &Notation) -> Schema {
    let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
    let types: BTreeMap<_, _> = names.iter().filter_map(|it| Some((it.clone(), kind?))).collect();
    FieldOptions { types: &types, optional: &names, notation }.schema(&names).unwrap()
}

/// An object's members as serde_json reads them.
struct Members(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl Members {
    fn find(&self, name: &str) -> Result<Option<String>, String> {
        if let Some(value) = self.exact(name)? {
            return Ok(Some(value));
        }
        let mut found: Option<String> = None;
        for (dot, _) in name.match_indices('.') {
            let outer = match self.exact(&name[..dot])? {
                None if found.is_none() => self.alike(&name[..dot])?,
                exact => exact,
            };
            let Some(Ok(inner)) = outer.map(|it| serde_json::from_str::<Self>(&it)) else {
                continue;
            };
            let Some(value) = inner.find(&name[dot + 1..])? else { continue };
            if found.replace(value.clone()).is_some_and(|other| other != value) {
                return Err(format!("the path {name:?} leads to two different values"));
            }
        }
        if found.is_some() { Ok(found) } else { self.alike(name) }
    }

    fn exact(&self, name: &str) -> Result<Option<String>, String> {
        let mut values = self.0.iter().filter(|it| it.0 == name).map(|it| it.1.get());
        match values.next() {
            Some(first) if values.any(|other| other != first) => {
                Err(format!("it has the key {name:?} twice, with different values"))
            }
            first => Ok(first.map(String::from)),
        }
    }

    fn alike(&self, name: &str) -> Result<Option<String>, String> {
        let alike: Vec<_> = self.0.iter().filter(|it| fold(&it.0) == fold(name)).collect();
        match alike[..] {
            [one, other, ..] => {
                Err(format!("both {:?} and {:?} could be field {name:?}", one.0, other.0))
            }
            _ => Ok(alike.first().map(|it| it.1.get().into())),
        }
    }
}

fn any_object(rng: &mut Rng, depth: usize) -> String {
    const KEYS: &str = r"a|a|b|b|c|A|a.b|b.c|a_b|\u0061|\ud800||é|a_key_that_is_rather_long";
    let keys: Vec<_> = KEYS.split('|').collect();
    let member = |_| {
        let [before, within, after] = [(); 3].map(|()| pick(rng, &["", "", "", "", " ", "\r\n\t"]));
        format!(r#"{before}"{}"{within}:{after}{}"#, pick(rng, &keys), any_value(rng, depth))
    };
    let members: Vec<_> = (0..3).map(member).collect();
    format!("{{{}{}}}", members[..rng.usize(..=3)].join(","), pick(rng, &["", " "]))
}

fn any_value(rng: &mut Rng, depth: usize) -> String {
    const LONG: &str = "a text that is long enough to be searched by vectors";
    match rng.u8(if depth == 0 { 3..6 } else { 0..6 }) {
        0 | 1 => any_object(rng, depth - 1),
        2 => {
            let items: Vec<_> = (0..rng.u8(..3)).map(|_| any_value(rng, depth - 1)).collect();
            format!("[{}]", items.join(" , "))
        }
        3 => {
            let pieces = ["x", "é", "}", r"\n", r#"\""#, r"\\", r"\u00e9", r"\udc00", LONG];
            format!(r#""{}""#, mix(rng, &pieces, 3))
        }
        _ => {
            let words = ["1", "-0", "1.50", "2E+3", "9223372036854775808", "true", "false", "null"];
            pick(rng, &words).into()
        }
    }
}

#[test]
fn members_are_found_and_objects_refused_as_by_serde_json() {
    let names = ["a", "b", "a.b", "a.b.c", "a_key_that_is_rather_long"];
    let schema = schema(&names, None, &Notation::default());
    let mut rng = Rng::with_seed(1);
    let mut text = String::new();
    let mut objects = 0;
    for _ in 0..CASES {
        // A damaged copy of the last record meets what the finder has just learned.
        text = match rng.bool() {
            true => any_object(&mut rng, 3),
            false => damage(&mut rng, &text, "{}[]\",:\\ \t\u{1}0-.eux"),
        };
        let expected = serde_json::from_str::<Members>(&text);
        let mut finder = schema.finder.borrow_mut();
        assert_eq!(finder.open(&schema.fields, &text).is_some(), expected.is_ok(), "{text}");
        let Ok(expected) = expected else { continue };
        objects += 1;
        let mut values = Some(Vec::new());
        for (index, name) in names.into_iter().enumerate() {
            let found = finder.field(index, &text).map(|raw| raw.map(|it| it.text.to_owned()));
            assert_eq!(found, expected.find(name), "{name} of {text}");
            let value = found.and_then(|raw| json::value(raw.as_deref().unwrap_or("null")));
            values = values.zip(value.ok()).map(|(all, value)| [all, vec![value]].concat());
        }
        drop(finder);
        assert_eq!(read_object(&schema, &text).ok(), values, "{text}");
    }
    assert!((CASES / 4..CASES * 3 / 4).contains(&objects), "{objects}");
}

#[test]
fn records_read_alike_after_what_was_learned_is_forgotten() {
    let schema = schema(&["a.b"], None, &Notation::default());
    let long = "k".repeat(100_000);
    for number in 0..30 {
        let text = format!(r#"{{"{long}{number}":0,"a":{{"b":{number}}}}}"#);
        assert_eq!(read_object(&schema, &text), Ok(vec![Value::Int(number)]));
    }
}

fn any_cell(rng: &mut Rng) -> String {
    let year = pick(rng, &["1969", "1970", "2000", "2024", "2026", "2100", "9998", "9999"]);
    let [month, day, hour, minute, second] = [13, 32, 24, 60, 60].map(|most| rng.u8(..=most));
    let clock = format!("{hour:02}:{minute:02}:{second:02}");
    let text = match rng.u8(..4) {
        0 => mix(rng, &["-", "0", "1", "200", "999999999", ".", ".", ",", "e", "E-", "+", " "], 5),
        1 => {
            let month = pick(rng, &["Jan", "Feb", "Jun", "Dec", "dec", "Foo"]);
            let zone = pick(rng, &["+0000", "-0700", "+0530", "+2400", "+0060"]);
            format!("{day:02}/{month}/{year}:{clock} {zone}")
        }
        _ => {
            let fraction = pick(rng, &["", "", ".5", ".250", ".1234569", ".123456789", "."]);
            let zone = pick(rng, &["Z", "Z", "", "+05:30", "-00:00", "-23:59", "+01:60"]);
            format!("{year}-{month:02}-{day:02}{}{clock}{fraction}{zone}", pick(rng, &["T", " "]))
        }
    };
    if rng.u8(..4) == 0 { damage(rng, &text, "019:-/. zé") } else { text }
}

#[test]
fn a_plain_spelling_gives_what_the_general_reading_does() {
    use FieldType::{Decimal, Float, Integer, Text, Timestamp};
    let notations = [
        Notation::default(),
        Notation { decimal: Some(','), timezone: Some("+02".into()), ..Notation::default() },
        Notation { decimal: Some('.'), dates: Some("%Y-%d-%m %T".into()), ..Notation::default() },
    ];
    let kinds = [None, Some(Text), Some(Integer), Some(Float), Some(Decimal), Some(Timestamp)];
    let mut schemas: Vec<_> =
        notations.iter().flat_map(|it| kinds.map(|kind| schema(&["x"], kind, it))).collect();
    for kind in kinds {
        let mut doubtful = schema(&["x"], kind, &Notation::default());
        doubtful.fields[0].mark.doubt();
        doubtful.dates = doubtful.dates.clone().with_zone_in_doubt();
        schemas.push(doubtful);
    }
    let history = &History::default();
    let mut rng = Rng::with_seed(2);
    for _ in 0..CASES / 5 {
        let text = any_cell(&mut rng);
        for schema in &schemas {
            let mut record = Record::default();
            let found = schema.read(0, &text, history, &mut record).map(|()| record.to_values());
            let general = schema.convert(0, &text, history);
            let expected = general.map(|value| vec![value.unwrap_or(text.as_str().into())]);
            // Decimals that are equal may still differ in their digits.
            assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{text}");
        }
    }
}

#[test]
fn a_decimal_is_borrowed_if_it_is_a_number_of_json() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..CASES {
        let text = mix(&mut rng, &["-", "0", "1", "234", ".", "e", "E", "+", " "], 6);
        let exponent = text.split_once(['e', 'E']).map_or("", |(_, exponent)| exponent);
        let is_number = serde_json::from_str::<&RawValue>(&text).is_ok_and(|raw| raw.get() == text);
        let is_decimal = is_number && exponent.trim_start_matches(['+', '-']).len() <= 5;
        assert_eq!(decimal_ref(&text).is_some(), is_decimal, "{text}");
    }
}

/// The cells of a row, read one character at a time.
fn cells(dialect: Dialect, row: &str) -> Result<Vec<String>, Broken> {
    let delimiter = dialect.delimiter.map(char::from);
    let escape = dialect.escape.map(char::from);
    let is_padding = |it: &char| " \t".contains(*it) && Some(*it) != delimiter;
    let is_special = |it: &char| "\"\n\r".contains(*it) || [escape, delimiter].contains(&Some(*it));
    let mut rest = row.chars().peekable();
    let mut all = Vec::new();
    loop {
        while rest.next_if(is_padding).is_some() {}
        let is_quoted = dialect.quotes != Quotes::Plain && rest.next_if_eq(&'"').is_some();
        let mut cell = String::new();
        loop {
            match rest.next_if(|&it| is_quoted || Some(it) != delimiter) {
                None if is_quoted => return Err(Broken::OpenQuote),
                None => break,
                Some('"') if is_quoted => match rest.next_if_eq(&'"') {
                    Some(quote) => cell.push(quote),
                    None => break,
                },
                Some(it) if Some(it) == escape => cell.push(rest.next_if(is_special).unwrap_or(it)),
                Some(it) => cell.push(it),
            }
        }
        while rest.next_if(is_padding).is_some() {}
        all.push(if is_quoted { cell } else { cell.trim_end_matches(|it| is_padding(&it)).into() });
        match rest.next() {
            None => return Ok(all),
            next if next == delimiter => {}
            Some(_) => return Err(Broken::TextAfterQuote),
        }
    }
}

#[test]
fn rows_are_split_as_one_character_at_a_time() {
    let pieces =
        ["a", "é", ",", ",", "\t", " ", "\"", "\"", "\\", "a cell that takes over 32 bytes."];
    let mut rng = Rng::with_seed(4);
    for _ in 0..CASES {
        let dialect = Dialect {
            delimiter: [Some(b','), Some(b'\t'), None][rng.usize(..3)],
            quotes: if rng.u8(..4) == 0 { Quotes::Plain } else { Quotes::Presumed },
            escape: rng.bool().then_some(b'\\'),
        };
        let row = mix(&mut rng, &pieces, 12);
        let expected = cells(dialect, &row);
        let found = dialect.split(&row).map(|all| all.into_iter().map(String::from).collect());
        assert_eq!(found, expected, "{row:?} in {dialect:?}");
        let joined = expected.map_or(row.clone(), |cells| cells.join(","));
        if dialect.escape.is_none() {
            assert_eq!(dialect.with_commas(&row, &mut Vec::new()), joined.as_bytes(), "{row:?}");
        }
    }
}

fn any_text(rng: &mut Rng) -> String {
    let plain = "x".repeat(rng.usize(..45));
    let pieces = [plain.as_str(), "é", "!#", "\"", "\\", " ", "\n", "\0", "\u{c}", "\u{7f}"];
    mix(rng, &pieces, 8)
}

#[test]
fn searches_and_the_removal_of_spaces_go_as_one_character_at_a_time() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..CASES {
        let text = any_text(&mut rng);
        let bytes = text.as_bytes();
        let from = rng.usize(..bytes.len() + 2);
        let first =
            |is_wanted: fn(u8) -> bool| (from..bytes.len()).find(|&at| is_wanted(bytes[at]));
        assert_eq!(search::find(0, bytes, from), first(|it| it == 0), "{text:?}");
        let special = first(|it| it < b' ' || it == b'"' || it == b'\\');
        assert_eq!(search::find_special(bytes, from), special, "{text:?}");

        let mut is_in_string = false;
        let mut is_escaped = false;
        let mut plain = text.clone();
        plain.retain(|it| {
            is_in_string ^= it == '"' && !is_escaped;
            is_escaped = it == '\\' && !is_escaped;
            is_in_string || !it.is_ascii_whitespace() || !text.contains([' ', '\t', '\n'])
        });
        assert_eq!(json::without_spaces(&text, &mut Vec::new()), plain.as_bytes(), "{text:?}");
    }
}

#[test]
fn texts_and_times_are_written_as_by_serde_json() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..CASES {
        let text = any_text(&mut rng);
        assert_eq!(ValueRef::String(&text).to_string(), serde_json::to_string(&text).unwrap());
        let unit = 10_i64.pow(rng.u32(..7));
        let time = Timestamp::nearest(rng.i64(-(1 << 59)..1 << 58) / unit * unit);
        assert_eq!(ValueRef::Timestamp(time).to_string(), format!(r#""{time}""#));
    }
}

/// Lines that mostly have one form, of which some are damaged or stand out in another way.
fn any_file(rng: &mut Rng, format: FileFormat) -> String {
    const JSON: [&str; 10] = [
        r#"{"n":17,"user":{"id":"u1","x":[1,{}]},"amount":12.50,"at":"2026-03-25T10:00:00Z"}"#,
        r#"{"n":"é\n","user":{"id":5,"x":[]},"amount":"1.5","at":"2026-03-25 10:00:00"}"#,
        r#"{"n":null,"user":null,"amount":-1e3,"at":1774440000}"#,
        r#"{"n":true,"user":[3],"amount":0,"at":null}"#,
        r#"{"n":1,"n":1,"user":{"id":1},"amount":1,"at":null}"#,
        r#"{"n":1,"n":2,"user":{"id":1},"amount":1,"at":null}"#,
        r#"{"n": {"a": 1}, "user.id": 2, "AMOUNT": 3}"#,
        r#"{"n":1}{"n":2}"#,
        r#"{"n":1,"user":{"id":1,"\ud800":2},"amount":1,"at":null}"#,
        r#"{"n":1,"user":{"\ud800":2},"amount":1,"at":null}"#,
    ];
    const CSV: [&str; 12] = [
        "17,u1,x,12.50,2026-03-25T10:00:00.000Z",
        "ann lee,\"u,2\",,1.200,2026-03-25 10:00:00",
        "é, u3 ,\"a\"\"b\",3,",
        "n,user.id,other,amount,at",
        "user.id,n,other,amount,at",
        "Total,,,25.00,",
        "East total,,,12.50,",
        ",,,,",
        "1,\"two\nlines\",x,1,",
        "2,u,x,\"1.234,50\",",
        "\u{feff}3,u,x,1,",
        "a note",
    ];
    let (forms, mut text) = match format {
        FileFormat::Csv => (&CSV[..], format!("{}\n", CSV[3])),
        _ => (&JSON[..], String::new()),
    };
    let usual = forms[rng.usize(..2)];
    let ending = pick(rng, &["\n", "\n", "\r\n"]);
    // What casts doubt on all later rows comes only after the sample at the start of a table.
    text.extend(std::iter::repeat_n(format!("{usual}{ending}"), (33 << 10) / usual.len()));
    for _ in 0..200 {
        let line = if rng.u8(..12) == 0 { pick(rng, forms) } else { usual };
        text +=
            &if rng.u8(..6) == 0 { damage(rng, line, "\",{}[]: \t\r\n\\0.e") } else { line.into() };
        text += ending;
    }
    text
}

#[test]
fn plain_runs_give_what_the_general_reading_does() {
    let mut rng = Rng::with_seed(21);
    let names = ["n", "user.id", "amount", "at"].map(String::from);
    let types = [("amount".into(), FieldType::Decimal), ("at".into(), FieldType::Timestamp)].into();
    let options = FieldOptions { types: &types, optional: &names, notation: &Notation::default() };
    for case in 0..60 {
        let format = [FileFormat::Jsonl, FileFormat::Csv][case % 2];
        let text = any_file(&mut rng, format);
        let read = |step, has_shapes: bool| {
            let schema = options.schema(&names).unwrap();
            if !has_shapes {
                schema.finder.borrow_mut().shapes.shortcut = Shortcut::never();
            }
            let layout = Layout { format, schema, has_header: true, ..Layout::default() };
            read_from(&layout, text.as_bytes(), step, Mark::default())
        };
        let (plain, general) = (read(usize::MAX, true), read(1 << 20, false));
        let first_difference = plain.iter().zip(&general).find(|(a, b)| a != b);
        assert_eq!((first_difference, plain.len()), (None, general.len()), "case {case}");
    }
}
