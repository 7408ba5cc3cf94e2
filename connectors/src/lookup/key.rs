//! A tuple's key, as the plain text of each of its values.
//!
//! A source reads each text as its column's type. So `1` and `"1"` are one key, and only the
//! database decides which texts it takes for equal.

use std::fmt;

use storm_runtime::internal::{FieldPath, rule};
use storm_runtime::{Error, Result, Tuple, ValueRef};

use crate::fields::read_path;
use crate::service::write_plain;

/// The longest key. With it, a query stays within the packet size that MySQL's servers allow.
const MAX_KEY_BYTES: usize = 8 << 10;

/// The texts of a key, each after its length in two bytes.
#[derive(Debug, Clone, Copy)]
pub struct Key<'a>(pub(super) &'a [u8]);

impl<'a> Key<'a> {
    pub fn parts(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..usize::from(u16::from_le_bytes(*length)))
        })
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |part| rule::shown(ValueRef::String(&String::from_utf8_lossy(part)));
        f.write_str(&self.parts().map(shown).collect::<Vec<_>>().join(", "))
    }
}

#[derive(Debug)]
pub struct KeyReader {
    paths: Vec<FieldPath>,
    key: Vec<u8>,
    scratch: Vec<u8>,
}

impl KeyReader {
    pub fn new(paths: Vec<FieldPath>) -> Self {
        Self { paths, key: Vec::new(), scratch: Vec::new() }
    }

    /// The input's key, or `None` if a value of it is null, which no row matches.
    pub fn read(&mut self, input: &Tuple<'_>) -> Result<Option<Key<'_>>> {
        self.key.clear();
        for path in &self.paths {
            let start = self.key.len();
            self.key.extend([0; 2]);
            match read_path(path, input)? {
                ValueRef::Null => return Ok(None),
                nested @ ValueRef::Nested(_) => {
                    let shown = rule::shown(nested);
                    return Err(Error::reject(format_args!("a list or a map is no key: {shown}")));
                }
                // A whole number is written with no point and no exponent.
                number @ (ValueRef::Float(_) | ValueRef::Decimal(_))
                    if let digits = rule::identity(number, &mut self.scratch)
                        && !digits.contains(&b'.') =>
                {
                    self.key.extend_from_slice(digits);
                }
                value => write_plain(value, &mut self.key),
            }
            if self.key.len() > MAX_KEY_BYTES {
                return Err(Error::reject(format_args!("its key passes {MAX_KEY_BYTES} bytes")));
            }
            let length = (self.key.len() - start - 2) as u16;
            self.key[start..start + 2].copy_from_slice(&length.to_le_bytes());
        }
        Ok(Some(Key(&self.key)))
    }
}
