//! A tuple's fields by name. Those that a bolt reads are found once, at start.

use storm_runtime::internal::{FieldPath, find_field};
use storm_runtime::{Context, Error, Result, Tuple, Value, ValueRef, Values};

use crate::kind::OptionError;

/// The fields of the task's default stream.
pub fn outputs(context: &Context) -> &[String] {
    let default = context.component().streams().find(|(name, _)| *name == "default");
    default.map_or(&[], |(_, fields)| fields)
}

/// Makes a map, such as the record or the position of a reject.
pub fn map<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.map(|(name, value)| (name.into(), value)).into())
}

/// The value of a name in a map.
pub fn entry<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    if let Value::Map(entries) = map { entries.get(name) } else { None }
}

/// The fields of the task's inputs, which must be alike.
pub fn inputs(context: &Context) -> Result<&[String]> {
    let mut all = context.component().inputs().map(|input| input.fields());
    let first = all.next().unwrap_or_default();
    if all.any(|other| other != first) {
        return Err(Error::fatal("its inputs must have the same fields"));
    }
    Ok(first)
}

/// Finds the field, or the path such as `order.items`, that `option` names.
pub fn find_path(option: &str, path: &str, fields: &[String]) -> Result<FieldPath, OptionError> {
    FieldPath::find(fields, path).ok_or_else(|| {
        let suggestion = format!("use one of {}", fields.join(", "));
        OptionError::at(option, format!("its input has no field {path:?}"), suggestion)
    })
}

/// The value at a path, which is null if it is absent. A path through anything but maps rejects the tuple.
#[inline]
pub fn read_path<'a>(path: &FieldPath, input: &Tuple<'a>) -> Result<ValueRef<'a>> {
    let field: ValueRef<'a> = input.get(path.field())?;
    match path.read(|_| field) {
        ValueRef::Null => path.check(|_| field).map(|()| ValueRef::Null),
        value => Ok(value),
    }
}

/// Values that are emitted as they are, where those of a plain slice would be copied first.
pub struct Borrowed<'a>(pub &'a [ValueRef<'a>]);

impl Values for Borrowed<'_> {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        read(self.0)
    }
}

#[derive(Debug, Default)]
pub struct Positions {
    names: Vec<String>,
    found: Vec<usize>,
    /// Whether the bolt's inputs hold the fields in different places.
    varies: bool,
}

impl Positions {
    /// Finds the fields in each input, and fails if an input lacks one.
    pub fn new(context: &Context, names: &[String]) -> Result<Self> {
        let mut positions = Self { names: names.to_vec(), ..Self::default() };
        for (index, input) in context.component().inputs().enumerate() {
            let earlier = positions.found.clone();
            positions.find(input.fields(), input.component())?;
            positions.varies |= index > 0 && earlier != positions.found;
        }
        Ok(positions)
    }

    #[inline]
    pub fn of(&mut self, input: &Tuple<'_>) -> Result<&[usize]> {
        if self.varies {
            self.find(input.fields(), input.source_component())?;
        }
        Ok(&self.found)
    }

    fn find(&mut self, fields: &[String], source: &str) -> Result<()> {
        self.found.clear();
        for name in &self.names {
            let position = fields.iter().position(|field| field == name);
            self.found.push(position.ok_or_else(|| no_field(source, fields, name))?);
        }
        Ok(())
    }
}

fn no_field(source: &str, fields: &[String], name: &str) -> Error {
    Error::fatal(format_args!("{source:?} emits {fields:?}, and no field {name:?}"))
}

/// Fails unless the state key of each input, by its component's id, is what the options say. A key
/// that is too short would mix the state of several.
pub fn expect_key<'a>(context: &Context, key: impl Fn(&str) -> &'a [String]) -> Result<()> {
    context.component().inputs().try_for_each(|input| {
        let source = input.component();
        let wanted = key(input.component());
        let fields = input.fields();
        if let Some(name) = wanted.iter().find(|name| find_field(fields, name).is_none()) {
            return Err(no_field(source, fields, name));
        }
        if input.key() == wanted {
            return Ok(());
        }
        Err(Error::fatal(format_args!(
            "its key is {wanted:?}, and its state would be kept by {:?} of {source:?}: declare it \
             with `keyed_by`, or group by those fields",
            input.key()
        )))
    })
}

/// Appends the tuple as a JSON object, with its fields in their order.
#[inline]
pub fn write_object(input: &Tuple<'_>, buffer: &mut Vec<u8>) {
    buffer.push(b'{');
    for (at, (field, value)) in input.fields().iter().zip(input.values()).enumerate() {
        if at > 0 {
            buffer.push(b',');
        }
        ValueRef::String(field).write_json(buffer);
        buffer.push(b':');
        value.write_json(buffer);
    }
    buffer.push(b'}');
}
