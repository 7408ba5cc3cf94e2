//! Turns options and config into JSON, and refuses a value that YAML may have misread.

use serde_json::Value;

use super::reader::Reader;
use super::tree::{Body, Node, Style, Terminator, Typing};
use crate::config::{self, keys};

/// The value of one option of a built-in. Only the option itself can be null: inside its lists and
/// maps, `null` and `~` are text.
pub fn option(reader: &mut Reader, node: &Node) -> Value {
    check_whole(reader, node);
    if node.style() != Some(Style::Plain) || !node.is_null() {
        return node.to_json(Typing::Lossless);
    }
    if node.text() == Some("~") {
        let suggestion = "write `\"~\"` for the text, or leave the option out";
        reader.error(node.span, "`~` may be a text or no value", suggestion);
    }
    Value::Null
}

/// Refuses each text in `node` that a comment may have cut short, or that an escape has garbled.
pub fn check_whole(reader: &mut Reader, node: &Node) {
    node.children().for_each(|child| check_whole(reader, child));
    let is_cut = node.terminator == Terminator::DoubtfulComment
        && matches!(node.to_json(Typing::Lossless), Value::String(_) | Value::Null);
    if is_cut {
        reader.error(
            node.span,
            "`#` starts a comment here, and may cut the value short",
            "put quotes around the value, or a space after the `#` of a comment",
        );
    }
    if node.text().is_some_and(|text| text.contains('\u{8}')) {
        let cause = "between double quotes, `\\b` is a backspace";
        reader.error(node.span, cause, "put single quotes around a value that holds `\\`");
    }
}

/// The value of the config key `key`.
pub fn config(reader: &mut Reader, key: &str, node: &Node) -> Value {
    let is_known = keys::is_known(key);
    if is_known && node.is_null() {
        return Value::Null;
    }
    if [config::ENVIRONMENT, config::NAME].contains(&key) {
        return node.to_json(Typing::Lossless);
    }
    if !is_known && keys::why_ignored(key).is_none() {
        check_filled(reader, node);
    }
    node.to_json(Typing::Storm)
}

/// Refuses a placeholder's value that YAML would respell, such as `1.10` or `no`. Only the
/// component that reads the key knows whether that is text.
fn check_filled(reader: &mut Reader, node: &Node) {
    node.children().for_each(|child| check_filled(reader, child));
    let Body::Scalar { text, style: Style::Filled } = &node.body else { return };
    let typed = node.to_json(Typing::Storm);
    let otherwise = match typed {
        Value::Null => "leave the key out for no value",
        Value::Bool(flag) if !text.eq_ignore_ascii_case(&flag.to_string()) => {
            "give `true` or `false` for a boolean"
        }
        Value::Number(_) if typed != node.to_json(Typing::Lossless) => {
            "give a number in its shortest decimal form, such as `0.5` for `0.50`"
        }
        _ => return,
    };
    reader.error(
        node.span,
        "YAML would change the value that is filled in here, which may be meant as text",
        format!("put quotes around the placeholder for text, or {otherwise}"),
    );
}
