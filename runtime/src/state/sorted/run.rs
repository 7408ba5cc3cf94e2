//! A run, as the parts of segments that it uses.

use std::sync::Arc;

use super::Segment;
use super::format::head_of;
use crate::Result;

/// The records of a segment that count for a run.
#[derive(Clone)]
pub(crate) struct Part {
    pub segment: Arc<Segment>,
    /// The first and last head that count.
    pub heads: (u64, u64),
    /// The first and last key group that count. Only timers need it, since theirs is not in the head.
    pub groups: (u32, u32),
    /// An estimate of how much counts.
    pub size: Size,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Size {
    pub bytes: u64,
    pub records: u64,
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self {
            bytes: sum.bytes.saturating_add(size.bytes),
            records: sum.records.saturating_add(size.records),
        })
    }
}

impl Part {
    /// What is left of the part within a range of heads.
    pub fn within_heads(self, wanted: (u64, u64)) -> Option<Self> {
        let (heads, size) = narrow(self.heads, wanted, self.size)?;
        Some(Self { heads, size, ..self })
    }

    /// What is left of the part within a range of key groups.
    pub fn within_groups(self, wanted: (u32, u32)) -> Option<Self> {
        let widen = |(first, last): (u32, u32)| (first.into(), last.into());
        let ((first, last), size) = narrow(widen(self.groups), widen(wanted), self.size)?;
        Some(Self { groups: (first as u32, last as u32), size, ..self })
    }
}

/// The overlap of two ranges, with its share of a size that is spread evenly over the first.
fn narrow(range: (u64, u64), wanted: (u64, u64), size: Size) -> Option<((u64, u64), Size)> {
    let overlap = (range.0.max(wanted.0), range.1.min(wanted.1));
    let width = |(first, last): (u64, u64)| Some(last.checked_sub(first)? as f64 + 1.0);
    let share = width(overlap)? / width(range)?;
    let scale = |amount| (amount as f64 * share).ceil() as u64;
    Some((overlap, Size { bytes: scale(size.bytes), records: scale(size.records) }))
}

/// The parts of a run that may have this key or later ones. Several parts may share a head.
pub(super) fn parts_from<'a>(parts: &'a [Part], key: &[u8]) -> Result<&'a [Part]> {
    let head = head_of(key);
    let mut parts = &parts[parts.partition_point(|part| part.heads.1 < head)..];
    let mut candidates = parts.iter().take_while(|part| part.heads.0 <= head).count();
    while candidates > 1 {
        let middle = candidates / 2;
        if parts[middle].segment.index()?.block_for(key).is_some() {
            parts = &parts[middle..];
            candidates -= middle;
        } else {
            candidates = middle;
        }
    }
    Ok(parts)
}
