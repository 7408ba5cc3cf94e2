//! The keys of a map's items, as bytes that sort as the keys do.

use crate::{Timestamp, Value};

/// What can name an item of a [`MapState`](crate::MapState): whole numbers, timestamps, text, bytes,
/// and pairs and triples of those.
///
/// The bytes are stored, so they must not change. They must sort as the keys do, and those of one key
/// may not start with those of another. The simplest way is to encode a pair or a triple.
pub trait MapKey: Ord + Clone + Send + Sync + 'static {
    /// Appends the key's bytes.
    fn encode(&self, out: &mut Vec<u8>);

    /// Takes a key from the start of `bytes`, if they have one.
    fn decode(bytes: &mut &[u8]) -> Option<Self>;

    /// What `storm-node state` shows of the key. By default that is its bytes.
    fn show(&self) -> Value {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        Value::Bytes(bytes)
    }
}

/// Flipping the sign bit puts negative numbers first.
macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl MapKey for $type {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend((self ^ Self::MIN).to_be_bytes());
            }

            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                let own = bytes.split_off(..size_of::<Self>())?;
                Some(Self::from_be_bytes(own.try_into().ok()?) ^ Self::MIN)
            }

            fn show(&self) -> Value {
                Value::from_serde(self).unwrap_or(Value::Null)
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 i32 i64);

impl MapKey for Timestamp {
    fn encode(&self, out: &mut Vec<u8>) {
        self.unix_micros().encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_unix_micros(i64::decode(bytes)?)
    }

    fn show(&self) -> Value {
        Value::Timestamp(*self)
    }
}

/// A zero byte is followed by 1 if it is part of the bytes, and by 0 at their end.
fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    for piece in bytes.split(|byte| *byte == 0) {
        out.extend_from_slice(piece);
        out.extend([0, 1]);
    }
    out.pop();
    out.push(0);
}

impl MapKey for Vec<u8> {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_bytes(self, out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut own = Vec::new();
        loop {
            own.extend_from_slice(bytes.split_off(..memchr::memchr(0, bytes)?)?);
            match bytes.split_off(..2)? {
                [0, 0] => return Some(own),
                _ => own.push(0),
            }
        }
    }

    fn show(&self) -> Value {
        Value::Bytes(self.clone())
    }
}

impl MapKey for String {
    fn encode(&self, out: &mut Vec<u8>) {
        encode_bytes(self.as_bytes(), out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Vec::decode(bytes)?).ok()
    }

    fn show(&self) -> Value {
        Value::String(self.clone())
    }
}

macro_rules! tuples {
    ($(($($type:ident $at:tt),*))*) => {$(
        impl<$($type: MapKey),*> MapKey for ($($type,)*) {
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$at.encode(out);)*
            }

            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($type::decode(bytes)?,)*))
            }

            fn show(&self) -> Value {
                Value::List(vec![$(self.$at.show()),*])
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2));

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn keys() -> impl Strategy<Value = (Vec<u8>, i64)> {
        (prop::collection::vec(0..3u8, 0..4), prop_oneof![-2..2i64, any::<i64>()])
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn bytes_sort_as_their_keys_do_and_give_them_back(a in keys(), b in keys()) {
            let [a_bytes, b_bytes] = [&a, &b].map(|key| {
                let mut bytes = Vec::new();
                key.encode(&mut bytes);
                bytes
            });
            prop_assert_eq!(a_bytes.cmp(&b_bytes), a.cmp(&b));
            prop_assert_eq!(MapKey::decode(&mut &a_bytes[..]), Some(a));
        }
    }
}
