//! Cuts records that come in order into the segments of a new run.

use std::io::{self, Write};
use std::sync::Arc;

use storm_topology::checkpoint::Layout;
use tempfile::NamedTempFile;

use super::format::SegmentBuilder;
use super::run::Size;
use super::{Part, Segment, Storage};
use crate::Result;

/// The most records in a segment, which bounds the memory for making its filter.
const MAX_RECORDS: u64 = 512 << 10;

pub(crate) struct RunWriter {
    storage: Arc<Storage>,
    layout: Layout,
    groups: (u32, u32),
    builder: SegmentBuilder,
    /// What has been streamed of the segment that is being made.
    file: Option<NamedTempFile>,
    /// The segments that are complete.
    pub(super) parts: Vec<Part>,
}

impl RunWriter {
    pub fn new(storage: &Arc<Storage>, layout: Layout, groups: (u32, u32)) -> Self {
        let builder = SegmentBuilder::default();
        Self { storage: storage.clone(), layout, groups, builder, file: None, parts: Vec::new() }
    }

    /// Adds a record. What the disk does not take stays in memory.
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        if self.is_full(self.storage.sizes.buffered) {
            self.end_in_memory();
            // Whoever needs the memory or the file tries again, and reports the error.
            let _ = self.parts.last().map(|part| part.segment.spill());
        }
        self.builder.add(self.layout, key, value);
    }

    /// Ends a run that was made with [`Self::add`].
    pub fn finish(mut self) -> Vec<Part> {
        self.end_in_memory();
        self.parts
    }

    /// Adds a record, and keeps little in memory. After an error the run is of no use.
    pub fn stream(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if self.is_full(self.storage.sizes.streamed) {
            self.end_in_file()?;
        }
        self.builder.add(self.layout, key, value);
        if self.builder.complete().len() as u64 > self.storage.sizes.small {
            self.write_blocks().map_err(|error| self.storage.unwritable(error))?;
        }
        Ok(())
    }

    /// Ends a run that was made with [`Self::stream`].
    pub fn finish_stream(mut self) -> Result<Vec<Part>> {
        self.end_in_file()?;
        Ok(self.parts)
    }

    fn is_full(&self, limit: u64) -> bool {
        self.builder.len() >= limit || self.builder.records >= MAX_RECORDS
    }

    fn write_blocks(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.storage.new_file()?),
        };
        file.write_all(self.builder.complete())?;
        self.builder.drain_complete();
        Ok(())
    }

    fn end_in_memory(&mut self) {
        let builder = std::mem::take(&mut self.builder);
        let heads = builder.heads();
        let records = builder.records;
        if records > 0 {
            self.add_part(Segment::in_memory(&self.storage, builder.finish()), heads, records);
        }
    }

    fn end_in_file(&mut self) -> Result<()> {
        let Some(mut file) = self.file.take() else {
            self.end_in_memory();
            return Ok(());
        };
        let builder = std::mem::take(&mut self.builder);
        let heads = builder.heads();
        let records = builder.records;
        let drained = builder.drained;
        let rest = builder.finish();
        file.write_all(&rest).map_err(|error| self.storage.unwritable(error))?;
        let segment = Segment::spilled(&self.storage, file, drained + rest.len() as u64);
        self.add_part(segment, heads, records);
        Ok(())
    }

    fn add_part(&mut self, segment: Arc<Segment>, heads: (u64, u64), records: u64) {
        let size = Size { bytes: segment.len, records };
        self.parts.push(Part { segment, heads, groups: self.groups, size });
    }
}
