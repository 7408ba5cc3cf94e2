//! Where windows begin and end, as pure functions of positions: microseconds, or tuples so far.
//!
//! With a time zone, a position is a local time. It never goes back: while the clocks repeat an
//! hour, it stands still at that hour's end.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::pane::Span;

/// Merging this many slides costs about as much as a step of the two stacks.
const MANY_SLIDES: i64 = 8;
const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Count,
    Clock,
    Event,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Basis, i64, i64)", into = "(Basis, i64, i64)")]
pub struct Shape {
    pub basis: Basis,
    /// The size of a window, or the gap of a session.
    pub size: i64,
    /// The slide, which is zero for sessions.
    pub slide: i64,
    /// The width of a pane: the greatest that divides both size and slide.
    pub width: i64,
}

impl Shape {
    pub fn fixed(basis: Basis, size: i64, slide: i64) -> Self {
        let width = greatest_common_divisor(size, slide);
        Self { basis, size, slide, width }
    }

    pub fn session(basis: Basis, gap: i64) -> Self {
        Self::fixed(basis, gap, 0)
    }

    #[inline]
    pub fn is_session(&self) -> bool {
        self.slide == 0
    }

    /// Whether windows share so many panes that it pays to keep what they have in common.
    pub fn overlaps_much(&self) -> bool {
        !self.is_session() && self.size > MANY_SLIDES * self.slide
    }

    /// The position after the last that a pane takes.
    #[inline]
    pub fn end_of(&self, pane: Span) -> i64 {
        self.width + if self.is_session() { pane.last } else { pane.start }
    }

    /// The end of the last window that holds a pane.
    pub fn last_end_of(&self, pane: Span) -> i64 {
        if self.is_session() { self.end_of(pane) } else { self.last_end(pane.start) }
    }

    /// The end of the first fixed window that holds `at`.
    pub fn first_end(&self, at: i64) -> i64 {
        (at.div_euclid(self.slide) + 1).saturating_mul(self.slide)
    }

    /// The end of the last fixed window that holds `at`.
    pub fn last_end(&self, at: i64) -> i64 {
        self.first_end(at + self.size) - self.slide
    }

    /// Whether no window that could hold `at` ends at or before `due`.
    pub fn is_ahead(&self, at: i64, due: i64) -> bool {
        at >= due || (!self.is_session() && self.first_end(at) > due)
    }
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl From<(Basis, i64, i64)> for Shape {
    fn from((basis, size, slide): (Basis, i64, i64)) -> Self {
        Self::fixed(basis, size, slide)
    }
}

impl From<Shape> for (Basis, i64, i64) {
    fn from(shape: Shape) -> Self {
        (shape.basis, shape.size, shape.slide)
    }
}

/// Turns instants into positions and back. It is stored as the name of its time zone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Option<String>", into = "Option<String>")]
pub struct Zone(Option<TimeZone>);

impl Zone {
    pub fn is_utc(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn position(&self, shape: &Shape, instant: i64) -> i64 {
        let local = self.0.as_ref().and_then(|zone| local(zone, shape, instant));
        local.unwrap_or(instant)
    }

    /// The first instant whose position is not before this one.
    pub fn instant(&self, shape: &Shape, position: i64) -> i64 {
        self.0.as_ref().and_then(|zone| absolute(zone, shape, position)).unwrap_or(position)
    }
}

/// Windows that end every hour, or more often, keep their length when the clocks change. They only
/// follow the minutes of the zone's offset, as it was at the start of 2026.
fn fixed_offset(zone: &TimeZone, shape: &Shape) -> Option<i64> {
    let reference = jiff::Timestamp::constant(1_767_225_600, 0);
    (shape.slide <= HOUR).then(|| micros(zone.to_offset(reference)))
}

fn micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

/// The local position of an instant. Like [`absolute`], it is `None` at the ends of the range of
/// times.
fn local(zone: &TimeZone, shape: &Shape, instant: i64) -> Option<i64> {
    let at = jiff::Timestamp::from_microsecond(instant).ok()?;
    if let Some(offset) = fixed_offset(zone, shape) {
        return Some(instant + offset);
    }
    let offset = zone.to_offset(at);
    match zone.to_ambiguous_timestamp(offset.to_datetime(at)).offset() {
        AmbiguousOffset::Fold { before, after } if after == offset => {
            let first_time = instant + micros(after) - micros(before);
            Some(change_after(zone, first_time)? + micros(before) - 1)
        }
        _ => Some(instant + micros(offset)),
    }
}

fn absolute(zone: &TimeZone, shape: &Shape, position: i64) -> Option<i64> {
    let time = Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(position).ok()?);
    if let Some(offset) = fixed_offset(zone, shape) {
        return Some(position - offset);
    }
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { offset } => Some(position - micros(offset)),
        AmbiguousOffset::Fold { before, .. } => Some(position - micros(before)),
        AmbiguousOffset::Gap { after, .. } => change_after(zone, position - micros(after)),
    }
}

/// The instant at which the clocks next change.
fn change_after(zone: &TimeZone, instant: i64) -> Option<i64> {
    let after = jiff::Timestamp::from_microsecond(instant).ok()?;
    Some(zone.following(after).next()?.timestamp().as_microsecond())
}

/// Whether naming this zone is the same as naming none.
pub fn names_utc(name: &str) -> bool {
    ["UTC", "Etc/UTC"].iter().any(|utc| name.eq_ignore_ascii_case(utc))
}

impl TryFrom<Option<String>> for Zone {
    type Error = String;

    fn try_from(name: Option<String>) -> Result<Self, String> {
        let find = |name: String| {
            let zone = TimeZone::get(&name).ok().filter(|zone| zone.iana_name().is_some());
            zone.ok_or_else(|| {
                format!("{name:?} is not in this machine's time zones, such as \"Europe/Berlin\"")
            })
        };
        name.filter(|name| !names_utc(name)).map(find).transpose().map(Self)
    }
}

impl From<Zone> for Option<String> {
    fn from(zone: Zone) -> Self {
        zone.0?.iana_name().map(String::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;

    /// The bounds of the tumbling window that holds a time.
    fn window(zone: &str, hours: i64, at: &str) -> String {
        let zone = Zone::try_from(Some(zone.to_owned())).unwrap();
        let shape = Shape::fixed(Basis::Event, hours * HOUR, hours * HOUR);
        let at = at.parse::<Timestamp>().unwrap().unix_micros();
        let end = shape.first_end(zone.position(&shape, at));
        let [start, end] = [end - shape.size, end].map(|bound| zone.instant(&shape, bound));
        assert!((start..end).contains(&at));
        let [start, end] = [start, end].map(|it| Timestamp::from_unix_micros(it).unwrap());
        format!("{start} {end}").replace("2026-", "").replace(":00Z", "")
    }

    #[test]
    fn a_local_day_has_23_24_or_25_hours() {
        let day = |at| window("Europe/Berlin", 24, at);
        assert_eq!(day("2026-03-28T22:59:59Z"), "03-27T23:00 03-28T23:00");
        assert_eq!(day("2026-03-28T23:00:00Z"), "03-28T23:00 03-29T22:00");
        assert_eq!(day("2026-10-25T01:30:00Z"), "10-24T22:00 10-25T23:00");
    }

    #[test]
    fn a_day_starts_once_where_the_clocks_change_at_midnight() {
        let day = |at| window("America/Santiago", 24, at);
        assert_eq!(day("2026-09-06T04:00:00Z"), "09-06T04:00 09-07T03:00");
        assert_eq!(day("2026-04-05T03:30:00Z"), "04-04T03:00 04-05T04:00");
        let day = |at| window("America/Havana", 24, at);
        assert_eq!(day("2026-11-01T05:30:00Z"), "11-01T04:00 11-02T05:00");
    }

    #[test]
    fn hours_keep_their_length_and_follow_the_offset() {
        assert_eq!(window("Europe/Berlin", 1, "2026-10-25T01:30:00Z"), "10-25T01:00 10-25T02:00");
        assert_eq!(window("Europe/Berlin", 2, "2026-10-25T01:30:00Z"), "10-25T00:00 10-25T03:00");
        assert_eq!(window("Asia/Kolkata", 1, "2026-10-25T01:15:00Z"), "10-25T00:30 10-25T01:30");
    }
}
