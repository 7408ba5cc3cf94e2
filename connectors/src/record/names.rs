//! Decides whether a key or a column is another spelling of a field's name.

use super::narrow;

/// One spelling for `order_id`, `Order ID` and `orderId`, or for `Price (EUR)` and `price_eur`.
///
/// Only letter case and what parts words are lost. A sign that may carry meaning stays, so `_id` is
/// not `id`, `x %` is not `x`, and `p9.5` is not `p95`.
pub fn fold(name: &str) -> String {
    let is_padding = |it: char| it.is_whitespace() || "()[]'’\u{feff}".contains(it);
    let name: String = name.chars().map(narrow).collect();
    let name = name.trim_end_matches(|it| is_padding(it) || ".:?".contains(it));
    let mut folded = String::new();
    // The marks since the last character that was kept.
    let mut gap = String::new();
    for character in name.chars() {
        if is_padding(character) || "_-./".contains(character) {
            gap.push(character);
            continue;
        }
        match folded.chars().next_back() {
            None => folded.extend(gap.chars().filter(|&it| !is_padding(it))),
            Some(last) if last.is_numeric() && character.is_numeric() && !gap.is_empty() => {
                folded.push('_');
            }
            Some(_) => {}
        }
        gap.clear();
        folded.extend(character.to_lowercase());
    }
    folded.extend(gap.chars().filter(|&it| !is_padding(it)));
    if folded.is_empty() { name.into() } else { folded }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_the_marks_between_words_do_not_matter() {
        for name in ["Order ID", "orderId", " ORDER-ID ", "Order (ID)", "Order Id.", "Ｏrder　ID"]
        {
            assert_eq!(fold(name), fold("order_id"), "{name}");
        }
        assert_eq!(fold("Q1 2026"), fold("q1_2026"));
    }

    #[test]
    fn a_sign_makes_another_name() {
        for name in ["_x", "x_", "__x", "x %", "x (%)", "@x", "$x", "x #", "-x", "x+", "x²"] {
            assert_ne!(fold(name), fold("x"), "{name}");
        }
        assert_ne!(fold("p9.5"), fold("p95"));
    }
}
