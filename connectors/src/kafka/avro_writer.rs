//! Writes a sink's keys or values as Avro, and settles their schema with the registry.

use std::cell::RefCell;
use std::sync::Arc;

use storm_runtime::{Value, ValueRef};

use super::registry::Registry;
use crate::avro::{self, Fit, RecordWriter, Schema, derive};
use crate::record::wire_format;
use crate::service::ServiceError;

/// How often a derived schema is widened for one tuple, while other tasks widen it too.
const MAX_WIDENINGS: usize = 8;

/// Where the schema comes from.
pub enum SchemaSource {
    Given(String),
    Latest,
    /// It is the subject's latest if there is one, and is otherwise derived from the input.
    Automatic,
}

pub enum Unwritten {
    /// The schema has no place for this record.
    Record(String),
    Service(ServiceError),
}

impl From<ServiceError> for Unwritten {
    fn from(failure: ServiceError) -> Self {
        Self::Service(failure)
    }
}

pub struct AvroWriter {
    registry: Arc<Registry>,
    subject: String,
    source: SchemaSource,
    /// The fields that go into other parts of the record, so that the schema may leave them out.
    written_elsewhere: Vec<String>,
    current: Option<Current>,
}

/// The schema that records are written with.
struct Current {
    id: u32,
    text: String,
    schema: Schema,
    is_derived: bool,
    /// A writer for the fields of each input.
    writers: RefCell<Vec<(Vec<String>, RecordWriter)>>,
}

impl AvroWriter {
    pub fn new(
        registry: Arc<Registry>,
        subject: String,
        source: SchemaSource,
        written_elsewhere: Vec<String>,
    ) -> Self {
        Self { registry, subject, source, written_elsewhere, current: None }
    }

    /// Appends one value as a whole datum. After an error, some bytes may have been appended.
    pub fn write_value(&mut self, value: ValueRef<'_>, out: &mut Vec<u8>) -> Result<(), Unwritten> {
        let value = Value::from(value);
        let fit = self.fit();
        if self.current.is_none() {
            self.current = self.look_up()?;
        }
        let current = match &self.current {
            Some(current) => current,
            None => {
                let text = derive::of_scalar(&value).ok_or_else(|| {
                    self.refused(
                        "it has no schema, and none is derived for a list or a map: give one",
                    )
                })?;
                let registered = self.register(text)?;
                &*self.current.insert(registered)
            }
        };
        wire_format::write_header(current.id, out);
        let written = avro::encode(&current.schema, &value, fit, out);
        written.map_err(|why| misfit(&self.subject, &why))
    }

    /// Appends a tuple as a record. After an error, some bytes may have been appended.
    pub fn write_tuple(
        &mut self,
        fields: &[String],
        values: &[ValueRef<'_>],
        out: &mut Vec<u8>,
    ) -> Result<(), Unwritten> {
        let start = out.len();
        let mut conflict = None;
        for _ in 0..MAX_WIDENINGS {
            if self.current.is_none() {
                self.current = self.look_up()?;
            }
            let why = match self.try_tuple(fields, values, out) {
                Err(Unwritten::Record(why))
                    if self.current.as_ref().is_none_or(|it| it.is_derived) =>
                {
                    why
                }
                outcome => return outcome,
            };
            out.truncate(start);
            let earlier = self.current.as_ref().map(|current| current.text.as_str());
            let name = self.subject.trim_end_matches("-value");
            let named =
                fields.iter().map(String::as_str).zip(values.iter().map(|it| Value::from(*it)));
            let text = derive::widened(earlier, name, &Vec::from_iter(named));
            if earlier.is_some() && text == derive::widened(earlier, name, &[]) {
                return Err(Unwritten::Record(format!("{why}; give the sink a `schema`")));
            }
            if let Err(why) = Schema::parse(&text, &[]) {
                return Err(Unwritten::Record(format!(
                    "no Avro schema can be derived for it: {why}"
                )));
            }
            // Another task may have widened the schema since, and the next version must follow on that.
            let id = self.current.as_ref().map(|current| current.id);
            match self.look_up()? {
                Some(latest) if Some(latest.id) != id => self.current = Some(latest),
                _ => match self.register(text) {
                    Ok(registered) => self.current = Some(registered),
                    Err(failure) if failure.refused => conflict = Some(failure),
                    Err(failure) => return Err(failure.into()),
                },
            }
        }
        Err(conflict.unwrap_or_else(|| ServiceError::down("the subject keeps changing")).into())
    }

    fn try_tuple(
        &self,
        fields: &[String],
        values: &[ValueRef<'_>],
        out: &mut Vec<u8>,
    ) -> Result<(), Unwritten> {
        let current = self.current.as_ref().ok_or_else(|| misfit(&self.subject, "it has none"))?;
        let mut writers = current.writers.borrow_mut();
        let writer = match writers.iter().position(|(known, _)| known == fields) {
            Some(place) => &writers[place].1,
            None => &writers.push_mut((fields.to_vec(), self.writer_for(current, fields)?)).1,
        };
        let fit = if current.is_derived { Fit::Exact } else { self.fit() };
        wire_format::write_header(current.id, out);
        writer.write(&current.schema, values, fit, out).map_err(|why| misfit(&self.subject, &why))
    }

    fn writer_for(&self, current: &Current, fields: &[String]) -> Result<RecordWriter, Unwritten> {
        let writer = RecordWriter::new(&current.schema, fields)
            .map_err(|why| self.refused(&format!("its schema does not suit the sink: {why}")))?;
        let is_left_out = |(place, field): &(usize, &String)| {
            !writer.writes(*place)
                && (current.is_derived || !self.written_elsewhere.contains(field))
        };
        match (fields.iter().enumerate().find(is_left_out), &self.source) {
            (Some((_, field)), _) if current.is_derived => Err(Unwritten::Record(format!(
                "the field {field:?} has the same name in Avro as another: rename one"
            ))),
            (Some((_, field)), SchemaSource::Automatic) => Err(self.refused(&format!(
                "its latest schema has no field {field:?}: write `schema: latest` to leave that \
                 out, or give a `schema` that has it"
            )).into()),
            _ => Ok(writer),
        }
    }

    /// Only a schema that the user has named may leave something out.
    fn fit(&self) -> Fit {
        if matches!(self.source, SchemaSource::Automatic) { Fit::Whole } else { Fit::Converted }
    }

    /// The schema that the options name. It is `None` if one is yet to be derived.
    fn look_up(&self) -> Result<Option<Current>, ServiceError> {
        if let SchemaSource::Given(text) = &self.source {
            return self.register(text.clone()).map(Some);
        }
        match (self.registry.version(&self.subject, "latest")?, &self.source) {
            (Some(latest), _) => {
                let unusable =
                    |why| self.refused(&format!("its latest schema cannot be used: {why}"));
                Ok(Some(self.adopt(latest.id, latest.text, latest.schema.map_err(unusable)?)))
            }
            (None, SchemaSource::Latest) => Err(self.refused("it has no schema")),
            (None, _) => Ok(None),
        }
    }

    fn register(&self, text: String) -> Result<Current, ServiceError> {
        let schema = Schema::parse(&text, &[]).map_err(ServiceError::refused)?;
        Ok(self.adopt(self.registry.register(&self.subject, &text)?, text, schema))
    }

    fn adopt(&self, id: u32, text: String, schema: Schema) -> Current {
        let is_derived =
            matches!(self.source, SchemaSource::Automatic) && derive::is_derived(&text);
        Current { id, text, schema, is_derived, writers: RefCell::default() }
    }

    fn refused(&self, why: &str) -> ServiceError {
        ServiceError::refused(why).of(format_args!("the subject {:?}", self.subject))
    }

    /// The value of a datum that a sink has written, if its schema can be had.
    pub fn read_back(&self, bytes: &[u8]) -> Option<Value> {
        let (id, datum) = wire_format::split(bytes)?;
        match &self.current {
            Some(current) if current.id == id => avro::decode(&current.schema, datum).ok(),
            _ => avro::decode(&self.registry.by_id(id).ok()??.schema.ok()?, datum).ok(),
        }
    }
}

fn misfit(subject: &str, why: &str) -> Unwritten {
    Unwritten::Record(format!("it does not fit the schema of {subject:?}: {why}"))
}
