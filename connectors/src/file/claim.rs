//! The tests of whether a listed file is a known one.

use std::io;

use super::fingerprint::{Depth, Fingerprint, Keys};
use super::listing::{Candidate, Entry};
use super::position::Role;
use super::settings::Settings;
use super::split::Split;
use super::{comparison, rotation};

/// The grounds on which a lost file may be taken to go on in a candidate, from the strongest on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The candidate has the same inode, and holds what was read.
    Inode,
    /// The candidate holds what was read.
    Content,
    /// The candidate is a copy that lacks the end of what was read, but has records that were not
    /// acked.
    Part,
    /// The candidate is a copy or an ignored file, under another name or packed.
    Unread,
}

impl Claim {
    pub const ALL: [Self; 4] = [Self::Inode, Self::Content, Self::Part, Self::Unread];

    /// Whether the candidate matches on these grounds. If it does, the split's fingerprint is that
    /// of the candidate afterwards.
    pub fn test(
        self,
        split: &mut Split,
        candidate: &Candidate,
        settings: &Settings,
    ) -> io::Result<bool> {
        let known = &split.position;
        let entry = &candidate.entry;
        let is_namesake = entry.name == known.name || rotation::resembles(&known.log, &entry.name);
        let holds = || {
            Ok(known.fingerprint.fits_head(&candidate.head)
                && known.fingerprint.is_start_of(&entry.open()?, settings.depth())?)
        };
        match self {
            _ if known.is_read() == (self == Self::Unread) => Ok(false),
            Self::Inode if entry.stamp.id == known.stamp.id => holds(),
            Self::Content
                if known.is_distinctive() || is_namesake || known.fingerprint.length() == 0 =>
            {
                holds()
            }
            Self::Part if known.end.is_none() && entry.name != known.log && is_namesake => {
                let input = entry.open()?;
                if !comparison::is_part(candidate, split, &input, settings)? {
                    return Ok(false);
                }
                let (fingerprint, _) = Fingerprint::of(&input, u64::MAX)?;
                let has_unread = known.mark.offset < fingerprint.length();
                if has_unread {
                    split.position.fingerprint = fingerprint;
                }
                Ok(has_unread)
            }
            Self::Unread => {
                let may_be =
                    entry.stamp.size == known.stamp.size || candidate.is_gzip != known.is_gzip;
                let is_wanted = known.role == Role::Ignored && !entry.is_rotated();
                Ok(may_be
                    && !is_wanted
                    && comparison::sample(&entry.open()?)?.is_same(&known.fingerprint))
            }
            _ => Ok(false),
        }
    }
}

/// Whether the file with a split's inode still holds what was read.
pub fn is_intact(
    split: &mut Split,
    entry: &Entry,
    is_first: bool,
    settings: &Settings,
) -> io::Result<bool> {
    let known = &mut split.position;
    if entry.stamp == known.stamp {
        return Ok(true);
    }
    let input = entry.open()?;
    let keys = Keys::of(&input.head()?.0);
    // A log that grows is checked several times a second, so that must be cheap. A file with few
    // enough records to have editions may as well have been written anew.
    let is_growing = settings.follows && !is_first && entry.stamp.size > known.stamp.size;
    let depth =
        if is_growing && known.records.all().is_none() { Depth::Shallow } else { settings.depth() };
    if settings.key(&keys) != settings.key(&known.keys)
        || (known.role == Role::Copy && entry.stamp.size != known.stamp.size)
        || !known.fingerprint.is_start_of(&input, depth)?
    {
        return Ok(false);
    }
    known.keys = keys;
    if known.role == Role::Ignored {
        known.fingerprint = comparison::sample(&input)?;
    }
    Ok(true)
}
