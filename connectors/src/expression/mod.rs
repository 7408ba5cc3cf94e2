//! CEL expressions over the fields of a tuple, checked before they run and bounded while they do.
//!
//! Beyond CEL, values follow the runtime's rule, numbers of different types mix, and decimals stay
//! exact. The CEL library's interpreter defines what an expression means, and [`compiled`] code
//! gives the same results faster for the common cases.

mod check;
mod comparisons;
mod compiled;
mod concatenation;
mod extensions;
mod functions;
mod numbers;
mod quotient;
mod rewrite;
#[cfg(test)]
mod tests;
mod times;
mod values;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, ExecutionError, IdedExpr};
use regex::Regex;
use storm_runtime::internal::{rule, value_at};
use storm_runtime::{Error, Result, Timestamp, ToValue, Tuple, Value, ValueRef};

use self::compiled::Program;
use self::values::Pattern;
use crate::kind::{OptionError, Type, Types, Use, Uses};

const MAX_SOURCE_BYTES: usize = 4096;
const MAX_PARSER_DEPTH: u16 = 32;

/// The stack of the parser's thread. The generated parser takes far more for each level than a
/// caller may have.
const PARSER_STACK_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub struct Expression {
    /// The option that the expression came from, for messages.
    name: String,
    tree: IdedExpr,
    patterns: Vec<Pattern>,
    program: Program,
    /// The interpreter's latest result, which is kept so that it can be lent.
    interpreted: Value,
    /// The type of its result, if that is known.
    pub kind: Option<Type>,
    /// What is done with the fields that it reads.
    pub uses: Uses,
    /// The fields whose numbers go into its result.
    sources: BTreeSet<String>,
    /// What later bolts do with its result.
    used: Use,
}

impl Expression {
    /// Compiles the value of `option`, which must be true or false.
    pub fn condition(
        option: &str,
        source: &str,
        fields: &[String],
        types: &Types,
    ) -> Result<Self, OptionError> {
        let compiled = Self::compile(option, None, source, fields, types)?;
        match compiled.kind {
            None | Some(Type::Boolean | Type::Text | Type::ComputedText) => Ok(compiled),
            Some(kind) => {
                let cause = format!("it must be true or false, and is {}", kind.name());
                Err(OptionError::at(
                    option,
                    cause,
                    "compare it with something, as in `status >= 500`",
                ))
            }
        }
    }

    /// Compiles `source`, which is the value of `option`, or of `key` within it.
    pub fn compile(
        option: &str,
        key: Option<&str>,
        source: &str,
        fields: &[String],
        types: &Types,
    ) -> Result<Self, OptionError> {
        let fault = |(cause, suggestion): (String, String)| {
            key.into_iter().fold(OptionError::at(option, cause, suggestion), OptionError::within)
        };
        if source.len() > MAX_SOURCE_BYTES {
            let cause = format!("it is longer than {MAX_SOURCE_BYTES} bytes");
            return Err(fault((cause, "spread it over several bolts".into())));
        }
        if let Some(date) = unquoted_date(source) {
            let cause = format!("the date {date} has no quotes, and so would be calculated");
            let suggestion = "put the date in quotes, or spaces around the signs of arithmetic";
            return Err(fault((cause, suggestion.into())));
        }
        let compile = || {
            let parser = functions::ENV.parser().max_recursion_depth(MAX_PARSER_DEPTH);
            let parser = parser.enable_optional_syntax(false).error_recovery_limit(1);
            let tree = parser.parse(source).map_err(|errors| {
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
            let prepared = rewrite::prepare(tree, fields, types)?;
            let program = Program::compile(&prepared.tree, &prepared.patterns, source.len());
            Ok(Self { name: key.unwrap_or(option).into(), program, ..prepared })
        };
        let compiled = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            thread.spawn_scoped(scope, compile).ok()?.join().ok()
        });
        let failed =
            || Err(("it cannot be parsed".to_string(), "write it more simply".to_string()));
        compiled.unwrap_or_else(failed).map_err(fault)
    }

    /// The same expression, for a result that later bolts use in this way.
    pub fn used_as(mut self, used: Use) -> Self {
        self.sources.iter().for_each(|field| used.record(field, &mut self.uses));
        Self { used, ..self }
    }

    /// Evaluates the expression for a tuple. An error rejects the tuple.
    #[inline]
    pub fn value<'a>(&'a mut self, input: &Tuple<'a>) -> Result<ValueRef<'a>> {
        if let Some(value) = self.program.value(
            #[inline(always)]
            |at| value_at(input, at),
            self.used,
        ) {
            return Ok(value);
        }
        let values: Vec<_> = input.values().collect();
        self.interpreted = interpret(&self.tree, &self.patterns, &values, self.used)
            .map_err(|why| Error::reject(format_args!("cannot evaluate `{}`: {why}", self.name)))?;
        Ok(self.interpreted.to_value_ref())
    }

    #[inline]
    pub fn holds(&mut self, input: &Tuple<'_>) -> Result<bool> {
        if let Some(holds) = self.program.holds(
            #[inline(always)]
            |at| value_at(input, at),
        ) {
            return Ok(holds);
        }
        let value = self.value(input)?;
        rule::boolean(value).ok_or_else(|| rule::shown(value)).map_err(|shown| {
            Error::reject(format_args!("`{}` must be true or false, and is {shown}", self.name))
        })
    }
}

fn interpret(
    tree: &IdedExpr,
    patterns: &[Pattern],
    values: &[ValueRef<'_>],
    used: Use,
) -> Result<Value, String> {
    let result = resolve(tree, &Bindings::new(values, patterns), |it| values::from_cel(it, used));
    result.map_err(|error| explain(&error))?
}

/// Runs the interpreter with a full budget, and lends its result to `read`.
fn resolve<T>(
    tree: &IdedExpr,
    variables: &dyn VariableResolver,
    read: impl FnOnce(&dyn Val) -> T,
) -> Result<T, ExecutionError> {
    functions::refill_budget();
    let mut context = Context::with_env(functions::ENV.clone());
    context.set_variable_resolver(variables);
    Ok(read(cel::Value::resolve_val(tree, &context)?.as_ref()))
}

/// The first date, or month of a year, that stands outside quotes and comments.
fn unquoted_date(source: &str) -> Option<&str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?x) "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | //.* | \b(
            (?:19|20)\d\d [-/] [01]?\d [-/] [0-3]?\d (?:\b|T)
            | [0-3]?\d [-/] [0-3]?\d [-/] (?:19|20)\d\d \b
            | (?:19|20)\d\d - [01]\d \b
        )"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let date = TOKEN.captures_iter(source).find_map(|token| token.get(1))?;
    Some(date.as_str().trim_end_matches('T'))
}

fn explain(error: &ExecutionError) -> String {
    let why = match error {
        ExecutionError::FunctionError { function, message } => format!("{function}: {message}"),
        other => other.to_string(),
    };
    why[..why.floor_char_boundary(300)].to_owned()
}

/// Resolves the names that [`rewrite`] has given to fields, patterns and `now()`.
struct Bindings<'a> {
    values: &'a [ValueRef<'a>],
    patterns: &'a [Pattern],
    now: Timestamp,
}

impl<'a> Bindings<'a> {
    fn new(values: &'a [ValueRef<'a>], patterns: &'a [Pattern]) -> Self {
        Self { values, patterns, now: Timestamp::now() }
    }
}

impl VariableResolver for Bindings<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let index = |prefix| name.strip_prefix(prefix)?.parse::<usize>().ok();
        match index(rewrite::FIELD) {
            Some(index) => Some(values::to_cel(*self.values.get(index)?).into()),
            None if name == rewrite::NOW => Some(values::to_cel_owned(self.now.into()).into()),
            None => Some(CowVal::Borrowed(self.patterns.get(index(rewrite::PATTERN)?)?)),
        }
    }
}
