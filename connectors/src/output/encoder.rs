//! Turns tuples into rows, and the rows of a part into its file.
//!
//! Rows are bytes that can be cut and joined between any two of them, so an open part is only ever
//! added to. For JSON and CSV they are the file's own lines.

use std::io::Write;
use std::sync::Arc;

use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use storm_runtime::{Context, Error, Result, Tuple};

use super::file::{Compression, FileSinkFormat, FileSinkOptions};
use super::lines::LineFormat;
#[cfg(feature = "parquet")]
use crate::columnar::Table;

pub type Chunk = Arc<[u8]>;

/// What makes a file of rows. A checkpoint stores it beside them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Packing {
    Plain {
        extension: String,
    },
    Gzip {
        extension: String,
    },
    #[cfg(feature = "parquet")]
    Parquet(Table),
}

impl Packing {
    pub fn extension(&self) -> &str {
        match self {
            Self::Plain { extension } | Self::Gzip { extension } => extension,
            #[cfg(feature = "parquet")]
            Self::Parquet(_) => "parquet",
        }
    }

    /// Makes the file. The same rows always give the same bytes.
    pub fn pack(&self, rows: Vec<Chunk>) -> Result<Vec<Chunk>> {
        let file = match self {
            Self::Plain { .. } => return Ok(rows),
            Self::Gzip { .. } => {
                let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                rows.iter().try_for_each(|chunk| packer.write_all(chunk)).map_err(Error::fatal)?;
                packer.finish().map_err(Error::fatal)?
            }
            #[cfg(feature = "parquet")]
            Self::Parquet(table) => table.pack(&rows).map_err(Error::fatal)?,
        };
        Ok(vec![file.into()])
    }
}

pub struct Encoder {
    pub packing: Packing,
    lines: LineFormat,
    #[cfg(feature = "parquet")]
    columns: super::lines::Columns,
}

impl Encoder {
    pub fn new(options: &FileSinkOptions, context: &Context) -> Self {
        #[cfg(feature = "parquet")]
        let columns = super::lines::Columns::of(context);
        let extension = options.extension();
        let packing = match (options.format, options.compression) {
            #[cfg(feature = "parquet")]
            (FileSinkFormat::Parquet, _) => Packing::Parquet(Table::new(options, &columns.names)),
            (FileSinkFormat::Jsonl | FileSinkFormat::Csv, Some(Compression::Gzip)) => {
                Packing::Gzip { extension }
            }
            _ => Packing::Plain { extension },
        };
        Self {
            packing,
            lines: options.line_format(context),
            #[cfg(feature = "parquet")]
            columns,
        }
    }

    /// What the rows of each part start with.
    pub fn header(&self) -> Vec<u8> {
        self.lines.header().into()
    }

    /// Replaces `row` with that of a tuple, or rejects the tuple.
    #[inline]
    pub fn encode(&mut self, input: &Tuple<'_>, row: &mut Vec<u8>) -> Result<()> {
        row.clear();
        #[cfg(feature = "parquet")]
        if let Packing::Parquet(table) = &mut self.packing {
            let value = |column| self.columns.value(input, column);
            return table.encode(value, row).map_err(Error::reject);
        }
        self.lines.write(input, row);
        Ok(())
    }

    /// Goes on from the column types that an earlier instance had found.
    #[cfg(feature = "parquet")]
    pub fn learn_from(&mut self, earlier: &Packing) {
        if let (Packing::Parquet(table), Packing::Parquet(earlier)) = (&mut self.packing, earlier) {
            table.learn_from(earlier);
        }
    }

    /// Tells the user of each column whose type has changed since the last part.
    #[cfg(feature = "parquet")]
    pub fn report_new_types(&mut self, context: &Context) {
        if let Packing::Parquet(table) = &mut self.packing {
            table.take_changes().into_iter().for_each(|change| context.report_error(change));
        }
    }
}
