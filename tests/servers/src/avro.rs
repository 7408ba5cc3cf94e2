//! Writes Avro by hand, so that no test's input comes from the code under test.

/// A record's bytes in Confluent's wire format. Each method appends one value.
#[derive(Clone)]
pub struct Avro(Vec<u8>);

impl Avro {
    pub fn with_schema(id: u32) -> Self {
        Self([&[0][..], &id.to_be_bytes()].concat())
    }

    /// Also an `int`, the index of a branch or a symbol, and the count of a block of items.
    pub fn long(mut self, number: i64) -> Self {
        let mut rest = 2 * u128::from(number.unsigned_abs()) - u128::from(number < 0);
        while rest >= 128 {
            self.0.push(128 + (rest % 128) as u8);
            rest /= 128;
        }
        self.0.push(rest as u8);
        self
    }

    /// Also a `string`.
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut longer = self.long(bytes.as_ref().len() as i64);
        longer.0.extend(bytes.as_ref());
        longer
    }

    /// A decimal in `bytes`, from its digits without the point.
    pub fn decimal(self, unscaled: i32) -> Self {
        self.bytes(unscaled.to_be_bytes())
    }
}

impl AsRef<[u8]> for Avro {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
