//! Reads a component's `event_time`: a field's name, or a map of `field`, `lateness` and `idle`.

use super::reader::Reader;
use super::tree::Node;
use crate::spec::EventTime;

/// Ten years, as for a window.
const MAX_MS: f64 = 3660.0 * 24.0 * 3600.0 * 1000.0;

pub fn read(reader: &mut Reader, node: &Node) -> Option<EventTime> {
    if let Some(field) = node.text() {
        return Some(EventTime::new(field));
    }
    let what = "`event_time`";
    reader.object(node, what, &["field", "lateness", "idle"]).then_some(())?;
    let field = reader.required(node, what, "field")?;
    let mut time = EventTime::new(reader.text(field, "`field`")?);
    for (key, ms) in [("lateness", &mut time.lateness_ms), ("idle", &mut time.idle_ms)] {
        let Some(span) = node.get(key) else { continue };
        match span.text().and_then(milliseconds) {
            Some(read) => *ms = read,
            None => {
                let suggestion = "write it as `500ms`, `5s`, `2m` or `1h`";
                reader.wrong_type(span, &format!("`{key}`"), "a time up to ten years", suggestion);
            }
        }
    }
    Some(time)
}

/// A bare number is seconds, as in the options of built-ins.
fn milliseconds(text: &str) -> Option<u64> {
    let seconds = text.trim().parse::<f64>().ok().or_else(|| {
        let span: jiff::Span = text.trim().parse().ok()?;
        Some(span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.as_secs_f64())
    });
    let ms = (seconds? * 1000.0).round();
    (0.0..=MAX_MS).contains(&ms).then_some(ms as u64)
}
