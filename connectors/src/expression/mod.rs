//! CEL expressions over the fields of a tuple, checked before they run and bounded while they do.
//!
//! Beyond CEL, numbers of different types mix, and decimals stay exact.

mod functions;
mod rewrite;
#[cfg(test)]
mod tests;
mod values;

use cel::common::value::CowVal;
use cel::context::VariableResolver;
use cel::{Context, IdedExpr};
use storm_runtime::{Error, Result, Tuple, Value, ValueRef};

use self::values::Pattern;
use crate::kind::Fault;

const MAX_SOURCE_BYTES: usize = 4096;
const MAX_PARSER_DEPTH: u16 = 32;

/// The generated parser takes far more stack for each level than a caller may have.
const PARSER_STACK_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub struct Expression {
    /// The option that it came from, for messages.
    name: String,
    tree: IdedExpr,
    patterns: Vec<Pattern>,
}

impl Expression {
    /// `source` is the value of `option`, or of `key` within it.
    pub fn compile(
        option: &str,
        key: Option<&str>,
        source: &str,
        fields: &[String],
    ) -> Result<Self, Fault> {
        let fault = |(cause, suggestion): (String, String)| {
            key.into_iter().fold(Fault::at(option, cause, suggestion), Fault::within)
        };
        if source.len() > MAX_SOURCE_BYTES {
            let cause = format!("it is longer than {MAX_SOURCE_BYTES} bytes");
            return Err(fault((cause, "spread it over several bolts".into())));
        }
        let compile = || {
            let parser = functions::ENV.parser().max_recursion_depth(MAX_PARSER_DEPTH);
            let parser = parser.enable_optional_syntax(false).error_recovery_limit(1);
            let mut tree = parser.parse(source).map_err(|errors| {
                let first = errors.errors.first();
                let (column, why) = first.map_or((0, ""), |error| (error.pos.1, &error.msg));
                if why.contains("Recursion limit") {
                    let cause = format!("it nests more than {MAX_PARSER_DEPTH} deep");
                    return (cause, "spread it over several bolts".into());
                }
                let why = why.split(" expecting ").next().unwrap_or(why);
                let why = why.trim_start_matches("Syntax error: ");
                let cause = format!("it is not valid CEL at column {}: {why}", column.max(1));
                (cause, r#"write, for example, `status >= 500 && method == "GET"`"#.to_string())
            })?;
            let patterns = rewrite::prepare(&mut tree, fields)?;
            Ok(Self { name: key.unwrap_or(option).into(), tree, patterns })
        };
        let compiled = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            thread.spawn_scoped(scope, compile).ok()?.join().ok()
        });
        let failed =
            || Err(("it cannot be parsed".to_string(), "write it more simply".to_string()));
        compiled.unwrap_or_else(failed).map_err(fault)
    }

    /// An error rejects the tuple.
    pub fn value(&self, input: &Tuple<'_>) -> Result<Value> {
        let values: Vec<_> = input.values().collect();
        self.evaluate(&values)
            .map_err(|why| Error::reject(format_args!("cannot evaluate `{}`: {why}", self.name)))
    }

    pub fn holds(&self, input: &Tuple<'_>) -> Result<bool> {
        match self.value(input)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(Error::reject(format_args!(
                "`{}` must be true or false, and is {}",
                self.name,
                crate::record::Excerpt(&other.to_string())
            ))),
        }
    }

    fn evaluate(&self, values: &[ValueRef<'_>]) -> Result<Value, String> {
        functions::refill_budget();
        let bindings = Bindings { values, patterns: &self.patterns };
        let mut context = Context::with_env(functions::ENV.clone());
        context.set_variable_resolver(&bindings);
        let result = cel::Value::resolve_val(&self.tree, &context).map_err(|error| {
            let why = error.to_string();
            why[..why.floor_char_boundary(200)].to_owned()
        })?;
        values::from_cel(result.as_ref())
    }
}

/// Resolves the names that [`rewrite`] has given to fields and patterns.
struct Bindings<'a> {
    values: &'a [ValueRef<'a>],
    patterns: &'a [Pattern],
}

impl VariableResolver for Bindings<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let index = |prefix| name.strip_prefix(prefix)?.parse::<usize>().ok();
        match index(rewrite::FIELD) {
            Some(index) => Some(values::to_cel(*self.values.get(index)?).into()),
            None => Some(CowVal::Borrowed(self.patterns.get(index(rewrite::PATTERN)?)?)),
        }
    }
}
