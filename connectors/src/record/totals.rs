//! Tells the totals of a report, and a row of units below its header, from its records.

use super::csv::Table;
use super::numbers;

/// Words that name a total, and may also be a record's own value.
const TOTALS: [&str; 7] = ["total", "totals", "sum", "summe", "gesamt", "totale", "totaal"];

/// Words that name nothing but a total.
const ONLY_TOTALS: [&str; 5] =
    ["subtotal", "subtotals", "grandtotal", "gesamtsumme", "zwischensumme"];

/// Words that may come before those, and likewise leave no doubt.
const PREFIXES: [&str; 4] = ["grand", "sub", "overall", "report"];

/// Words that may come after those.
const SUFFIXES: [&str; 9] =
    ["all", "amount", "count", "general", "général", "of", "records", "rows", "sales"];

/// How much a row looks like one of totals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Unlike,
    /// It is one if the input ends and no record follows, as `,12` is below `a,5` and `b,7`.
    OnlyIfLast,
    /// It is one if no record follows, as `Total,12` is, which might be a seller's row.
    IfLast,
    /// It is one wherever it stands, as `Subtotal,12` and `Total,,12` are.
    Anywhere,
}

/// A row of totals is a label with nothing but amounts after it.
#[inline]
pub fn likeness(table: &Table, row: &[u8]) -> Likeness {
    // Most rows are told apart by their first word, with no need to split them.
    if row.first().is_some_and(u8::is_ascii_digit) {
        return Likeness::Unlike;
    }
    let start = row.iter().position(u8::is_ascii_alphanumeric).unwrap_or(row.len());
    let length = row[start..].iter().take_while(|it| it.is_ascii_alphabetic()).count();
    let word = &row[start..start + length];
    let mut known = TOTALS.iter().chain(&ONLY_TOTALS).chain(&PREFIXES);
    if length > 0 && known.any(|it| it.as_bytes().eq_ignore_ascii_case(word)) {
        examine(table, &String::from_utf8_lossy(row))
    } else {
        Likeness::Unlike
    }
}

#[cold]
fn examine(table: &Table, row: &str) -> Likeness {
    let cells = table.dialect.split(row).unwrap_or_default();
    let mut filled = cells.iter().filter(|cell| !matches!(&***cell, "" | "-"));
    let label = filled.next().map(|label| label.to_lowercase()).unwrap_or_default();
    if filled.clone().next().is_none() || !filled.all(|cell| is_amount(cell)) {
        return Likeness::Unlike;
    }
    let words = words(&label);
    let prefixes = words.iter().take_while(|word| PREFIXES.contains(word)).count();
    let [name, rest @ ..] = &words[prefixes..] else { return Likeness::Unlike };
    let is_label = (TOTALS.contains(name) || ONLY_TOTALS.contains(name))
        && rest.iter().all(|word| SUFFIXES.contains(word));
    let has_gap = cells.iter().rev().skip_while(|it| it.is_empty()).any(|it| it.is_empty());
    if !is_label {
        Likeness::Unlike
    } else if prefixes > 0 || ONLY_TOTALS.contains(name) || has_gap {
        Likeness::Anywhere
    } else {
        Likeness::IfLast
    }
}

/// How a row that holds the sum of others speaks of a total.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// The label is like `Total`, `East Total` or `Total for East`.
    Plain,
    /// The label is like `Total East`, and so also like `Total Energies`.
    LikeName,
}

/// The label in the first cell of `row` that has one. After its first value, a label has a capital.
pub fn label(table: &Table, row: &str) -> Option<Label> {
    let is_total = |word: &str| TOTALS.contains(&word) || ONLY_TOTALS.contains(&word);
    let cells = table.dialect.split(row).ok()?;
    let filled = cells.iter().filter(|cell| !cell.is_empty()).enumerate();
    let mut labels = filled.filter(|(at, cell)| *at == 0 || cell.contains(char::is_uppercase));
    labels.find_map(|(_, cell)| match words(&cell.to_lowercase())[..] {
        [.., last] if is_total(last) => Some(Label::Plain),
        [first, "for" | "of" | "für", ..] if is_total(first) => Some(Label::Plain),
        [first, ..] if ONLY_TOTALS.contains(&first) => Some(Label::Plain),
        [first, ..] if is_total(first) => Some(Label::LikeName),
        _ => None,
    })
}

/// The words of a label, without what adorns it, its numbers, and a remark in brackets. Only spaces
/// part words, so that `report_total`, `total.count` and `sum2` stay the identifiers that they are.
fn words(label: &str) -> Vec<&str> {
    let is_adornment = |it: char| it.is_whitespace() || "*=-:<>[]".contains(it);
    let label = label.split('(').next().unwrap_or_default();
    let label = label.trim_matches(is_adornment).trim_end_matches('.');
    let (prefix, rest) = match label.split_once('-') {
        Some((prefix @ ("sub" | "grand"), rest)) => (prefix, rest),
        _ => ("", label),
    };
    let words = std::iter::once(prefix).chain(rest.split_whitespace());
    let words = words.map(|word| word.trim_end_matches([':', ',']));
    words.filter(|word| word.contains(char::is_alphabetic)).collect()
}

/// Whether `row` holds only the units of its columns, as `,(kg),$` does. The first column of a
/// table names its records, and so has no unit.
pub fn is_units(table: &Table, row: &str) -> bool {
    const MAX_UNIT_BYTES: usize = 10;
    let cells = table.dialect.split(row).unwrap_or_default();
    let may_be_unit = |cell: &str| cell.len() <= MAX_UNIT_BYTES && !cell.contains(char::is_numeric);
    cells.first().is_some_and(|first| first.is_empty() || first == "-")
        && cells.iter().all(|cell| may_be_unit(cell))
        && cells.iter().any(|cell| is_unit(cell))
}

/// Whether the row `below` has text where `row` seems to have units, which are then values too.
pub fn has_text_below_units(table: &Table, row: &str, below: &str) -> bool {
    let (Some(cells), Some(below)) = (table.cells(row), table.cells(below)) else { return false };
    let mut below_units = cells.iter().zip(&below).filter(|(cell, _)| is_unit(cell));
    below_units.all(|(_, cell)| !cell.is_empty() && !cell.contains(char::is_numeric))
}

fn is_unit(cell: &str) -> bool {
    cell.starts_with(['(', '[', '%', '°', '$', '€', '£', '¥'])
}

/// A number, perhaps with a currency or a unit. A name with a number, such as `user42`, is none.
fn is_amount(cell: &str) -> bool {
    const MAX_CURRENCY_LETTERS: usize = 3;
    let (before, rest) = cell.split_at(cell.find(|it: char| it.is_ascii_digit()).unwrap_or(0));
    let letters = before.chars().filter(|it| it.is_alphabetic()).count();
    let is_code = letters == MAX_CURRENCY_LETTERS && !before.contains(char::is_lowercase);
    letters <= MAX_CURRENCY_LETTERS
        && (is_code || !before.ends_with(char::is_alphabetic))
        && numbers::is_number(rest.trim_end_matches(|it: char| !it.is_ascii_digit()))
}
