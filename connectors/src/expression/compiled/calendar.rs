//! The formats and zones of compiled code, each of which is read once.

use std::cell::RefCell;
use std::io::Write;

use foldhash::HashMap;
use jiff::civil::DateTime;
use jiff::fmt::StdIoWrite;
use jiff::tz::TimeZone;
use storm_runtime::Timestamp;

use super::Node;
use super::term::Room;
use crate::expression::extensions::calendar;

/// The most zones that one call remembers. The database has about 600.
const MAX_KNOWN_ZONES: usize = 1024;

#[derive(Debug)]
pub(super) enum Zone {
    Fixed(TimeZone),
    /// The zone whose name this node gives.
    Named(Box<Node>, RefCell<KnownZones>),
}

/// The zones that have been looked up, since the database takes a lock and reads the clock.
#[derive(Debug, Default)]
pub struct KnownZones(HashMap<Box<str>, TimeZone>);

impl KnownZones {
    pub fn with<T>(&mut self, name: &str, read: impl FnOnce(&TimeZone) -> Option<T>) -> Option<T> {
        if let Some(zone) = self.0.get(name) {
            return read(zone);
        }
        let zone = calendar::zone(name).ok()?;
        if self.0.len() == MAX_KNOWN_ZONES {
            self.0.clear();
        }
        read(self.0.entry(name.into()).or_insert(zone))
    }
}

/// The instant at which a clock in UTC shows what the zone's clock shows at `time`.
pub fn local_clock(time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let offset = calendar::offset_at(zone, time.unix_micros());
    Timestamp::from_unix_micros(time.unix_micros() + i64::from(offset.seconds()) * 1_000_000)
}

#[derive(Debug)]
pub struct Format {
    text: Box<str>,
    /// The format in pieces, unless it has a field that only jiff can write.
    pieces: Option<Vec<Piece>>,
}

#[derive(Debug, Clone, Copy)]
enum Piece {
    Byte(u8),
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

impl Format {
    pub fn new(text: Box<str>) -> Self {
        Self { pieces: pieces(&text), text }
    }

    pub fn write<'a>(
        &self,
        time: Timestamp,
        zone: &TimeZone,
        room: &mut Room<'a>,
    ) -> Option<&'a str> {
        let instant = jiff::Timestamp::from_second(time.unix_micros().div_euclid(1_000_000));
        let local = instant.ok().map(|instant| zone.to_datetime(instant));
        room.write(|out| match self.pieces.as_ref().zip(local.filter(|it| it.year() >= 0)) {
            Some((pieces, local)) => pieces.iter().try_for_each(|it| it.write(local, out).ok()),
            None => calendar::format(time, &self.text, zone, StdIoWrite(out)).ok(),
        })
    }
}

impl Piece {
    #[inline]
    fn write(self, local: DateTime, out: &mut impl Write) -> std::io::Result<()> {
        let digits = |number: i8| [b'0' + number as u8 / 10, b'0' + number as u8 % 10];
        let number = match self {
            Self::Byte(byte) => return out.write_all(&[byte]),
            Self::Year => {
                out.write_all(&digits((local.year() / 100) as i8))?;
                (local.year() % 100) as i8
            }
            Self::Month => local.month(),
            Self::Day => local.day(),
            Self::Hour => local.hour(),
            Self::Minute => local.minute(),
            Self::Second => local.second(),
        };
        out.write_all(&digits(number))
    }
}

fn pieces(format: &str) -> Option<Vec<Piece>> {
    use Piece::{Byte, Day, Hour, Minute, Month, Second, Year};
    let mut pieces = Vec::new();
    let mut bytes = format.bytes();
    while let Some(byte) = bytes.next() {
        if byte != b'%' {
            pieces.push(Byte(byte));
            continue;
        }
        pieces.extend_from_slice(match bytes.next()? {
            b'Y' => &[Year],
            b'm' => &[Month],
            b'd' => &[Day],
            b'H' => &[Hour],
            b'M' => &[Minute],
            b'S' => &[Second],
            b'F' => &[Year, Byte(b'-'), Month, Byte(b'-'), Day],
            b'R' => &[Hour, Byte(b':'), Minute],
            b'T' => &[Hour, Byte(b':'), Minute, Byte(b':'), Second],
            _ => return None,
        });
    }
    Some(pieces)
}
