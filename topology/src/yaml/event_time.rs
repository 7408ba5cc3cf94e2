//! Reads a component's `event_time`: a field's name, or a map of `field`, `lateness`, `idle` and
//! `max_ahead`.

use super::reader::Reader;
use super::tree::Node;
use crate::spec::EventTime;

const DAY_MS: u64 = 24 * 3600 * 1000;
/// The longest lateness or idle time, which is also the limit of a window.
const TEN_YEARS: (u64, &str) = (3660 * DAY_MS, "a time up to ten years");
/// The greatest `max_ahead`, which is enough to let any time through.
const TEN_MILLENNIA: (u64, &str) = (3_660_000 * DAY_MS, "a time up to ten thousand years");

pub fn read(reader: &mut Reader, node: &Node) -> Option<EventTime> {
    if let Some(field) = node.text() {
        return Some(EventTime::new(field));
    }
    let what = "`event_time`";
    reader.object(node, what, &["field", "lateness", "idle", "max_ahead"]).then_some(())?;
    let field = reader.required(node, what, "field")?;
    let mut time = EventTime::new(reader.text(field, "`field`")?);
    let mut span = |key: &str, (most, wanted): (u64, &str)| {
        let span = node.get(key)?;
        let read = span.text().and_then(milliseconds).filter(|ms| *ms <= most);
        if read.is_none() {
            let suggestion = "write it as `500ms`, `5s`, `2m` or `1h`";
            reader.wrong_type(span, &format!("`{key}`"), wanted, suggestion);
        }
        read
    };
    time.lateness_ms = span("lateness", TEN_YEARS);
    time.idle_ms = span("idle", TEN_YEARS).unwrap_or(time.idle_ms);
    time.max_ahead_ms = span("max_ahead", TEN_MILLENNIA);
    Some(time)
}

/// Reads a span of time. A bare number is seconds, as in the options of built-ins.
fn milliseconds(text: &str) -> Option<u64> {
    let seconds = text.trim().parse::<f64>().ok().or_else(|| {
        let span: jiff::Span = text.trim().parse().ok()?;
        Some(span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.as_secs_f64())
    });
    let ms = (seconds? * 1000.0).round();
    (ms >= 0.0).then_some(ms as u64)
}
