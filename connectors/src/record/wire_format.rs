//! Confluent's wire format: a zero, the id of a schema in four bytes, and then the datum.

/// The id and the datum, if `bytes` may be in this format.
#[inline]
pub fn split(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), datum))
}

/// Appends what comes before a datum.
#[cfg(feature = "kafka")]
pub fn write_header(id: u32, out: &mut Vec<u8>) {
    out.push(0);
    out.extend(id.to_be_bytes());
}

/// Why `bytes` cannot be read as text: because they are Avro, if they look like it.
#[cold]
pub fn naming_avro(bytes: &[u8], otherwise: String) -> String {
    // Text in UTF-16 starts with a zero too, and would have an id of hundreds of millions.
    match split(bytes).filter(|(id, _)| (1..1 << 28).contains(id)) {
        Some((id, _)) => format!(
            "it looks like Avro in Confluent's wire format, with the schema id {id}: give the Kafka \
             spout `format: avro` and `registry: {{ url: ... }}`"
        ),
        None => otherwise,
    }
}
