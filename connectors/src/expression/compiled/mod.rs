//! Runs an expression on borrowed values, by position. It allocates only for the lists and maps
//! that an expression makes, and for JSON.
//!
//! Compiled code gives the interpreter's result, or `None`, upon which the interpreter is asked. It
//! gives `None` for every error, and for values that are rare or too large. So errors are worded in
//! one place, and the limits are kept there.
//!
//! Compiled code counts few steps. Apart from weighing values, it does only work for which the
//! interpreter would charge less than [`BUDGET_PER_BYTE`] for each byte of source. It sets that much
//! aside at the start and for each turn of a loop, and so stops before the interpreter would.

mod calendar;
mod compiler;
mod decimals;
mod evaluation;
mod functions;
mod operators;
mod term;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use cel::IdedExpr;
use regex::Regex;
use storm_runtime::{Value, ValueRef};

use self::calendar::{Format, Zone};
use self::compiler::Compiler;
use self::evaluation::Evaluation;
use self::functions::{Function, PatternFunction};
use self::operators::Comparison;
use self::term::{Room, Term};
use super::MAX_SOURCE_BYTES;
use super::extensions::lists::Extreme;
use super::extensions::patterns::Matcher;
use super::functions::{BUDGET, Hints};
use super::numbers::Operator;
use super::values::Pattern;
use crate::kind::Use;

const BUDGET_PER_BYTE: usize = BUDGET / MAX_SOURCE_BYTES;

/// The longest text that is taken where the interpreter charges by length.
const MAX_CHARGED_BYTES: usize = 2048;

/// The room for all the text that one evaluation makes.
const ROOM_BYTES: usize = 8192;

/// The room for all the lists and maps that one evaluation makes.
const ROOM_VALUES: usize = 32;

const MAX_ARGUMENTS: usize = 3;

#[derive(Debug, Default)]
pub struct Program {
    root: Node,
    /// The most that the interpreter charges for one pass through the source, but for weights.
    pass_cost: usize,
    bytes: Box<[u8]>,
    values: Box<[Value]>,
}

impl Program {
    /// Compiles a tree that [`super::rewrite`] has prepared from a source of this length.
    pub fn compile(tree: &IdedExpr, patterns: &[Pattern], source_bytes: usize) -> Self {
        Self::new(Compiler { patterns, variable: None }.node(tree), source_bytes)
    }

    fn new(root: Node, source_bytes: usize) -> Self {
        Self {
            root,
            pass_cost: source_bytes * BUDGET_PER_BYTE,
            bytes: vec![0; ROOM_BYTES].into(),
            values: vec![Value::Null; ROOM_VALUES].into(),
        }
    }

    /// The result, for the values that `field` gives by position.
    #[inline]
    pub fn value<'a>(
        &'a mut self,
        field: impl Fn(usize) -> Option<ValueRef<'a>>,
        used: Use,
    ) -> Option<ValueRef<'a>> {
        let room = Room { bytes: &mut self.bytes, values: &mut self.values };
        Evaluation::new(field, room, self.pass_cost).value(&self.root, used)
    }

    /// The result, if it is a boolean.
    #[inline]
    pub fn holds<'a>(&'a mut self, field: impl Fn(usize) -> Option<ValueRef<'a>>) -> Option<bool> {
        let room = Room { bytes: &mut self.bytes, values: &mut self.values };
        Evaluation::new(field, room, self.pass_cost).holds(&self.root)
    }
}

#[derive(Debug, Default)]
enum Node {
    /// A part that only the interpreter can evaluate. An evaluation may never reach it.
    #[default]
    Interpreted,
    Field(usize),
    /// A field that is given to a function of text, and so is the empty text if it is null.
    TextField(usize),
    /// The variable of the innermost loop.
    Variable,
    Now,
    Constant(Term<'static>),
    Text(Box<str>),
    /// Bytes, a list or a map that read no field.
    Owned(Value),
    Not(Box<Node>),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    Conditional(Box<[Node; 3]>),
    Compare(Comparison, Box<[Node; 2]>),
    InConstants(Comparison, Box<Node>, Vec<Node>),
    In(Comparison, Box<[Node; 2]>),
    Matches(Box<Node>, Regex),
    Has(Box<Node>, Box<str>),
    Select(Box<Node>, Box<str>),
    Arithmetic(Operator, Hints, Box<[Node; 2]>),
    Call(Function, Vec<Node>),
    PatternCall(PatternFunction, RefCell<Matcher>, Vec<Node>),
    Coalesce(Vec<Node>),
    FormatTime(Box<Node>, Format, Zone),
    ParseTime(Box<Node>, Box<str>, Zone),
    /// A time that is moved by its zone's offset, so that a getter reads the local clock.
    InZone(Box<Node>, Zone),
    /// A value that the interpreter charges by its size.
    Weigh(Box<Node>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    /// The loop of `map` or `filter`.
    Collect {
        range: Box<Node>,
        condition: Box<Node>,
        item: Box<Node>,
    },
    /// The loop of `exists`, which looks for a true condition, or of `all`, which looks for a false.
    Search {
        range: Box<Node>,
        condition: Box<Node>,
        wanted: bool,
    },
    /// The size of a list that is never made.
    Count(Box<Node>),
    Sum(Box<Node>),
    Extreme(Extreme<'static>, Box<Node>),
}

impl Node {
    /// Whether it is a list whose items can be had one by one, without making it.
    fn is_streamed(&self) -> bool {
        match self {
            Self::Weigh(inner) => inner.is_streamed(),
            other => matches!(other, Self::List(_) | Self::Collect { .. }),
        }
    }
}
