//! Runs an expression on borrowed values, by position and without allocating.
//!
//! Compiled code gives the interpreter's result, or `None`, upon which the interpreter is asked. It
//! gives `None` for every error, for loops, for lists and maps as results, and for values that are
//! rare or too large. So errors are worded in one place, and the limits are kept there.
//!
//! Compiled code counts no steps. Instead it does only work for which the interpreter would charge
//! less than [`BUDGET_PER_BYTE`] for each byte of source, and so could not run out of budget.

mod decimals;
mod functions;
mod operators;
mod term;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators as op};
use regex::Regex;
use storm_runtime::ValueRef;
use storm_runtime::internal::rule;

use self::functions::Function;
use self::operators::Comparison;
use self::term::{Room, Term};
use super::functions::{BUDGET, Hints, budget_spent, text};
use super::numbers::Operator;
use super::rewrite::{FIELD, PATTERN};
use super::values::Pattern;
use super::{Bindings, MAX_SOURCE_BYTES};
use crate::kind::Use;

const BUDGET_PER_BYTE: usize = BUDGET / MAX_SOURCE_BYTES;

/// The longest text that is taken where the interpreter charges by length.
const MAX_CHARGED_BYTES: usize = 2048;

/// The room for all the text that one evaluation makes.
const ROOM_BYTES: usize = 8192;

const MAX_ARGUMENTS: usize = 3;

#[derive(Debug, Default)]
pub struct Program {
    root: Node,
    room: Box<[u8]>,
}

impl Program {
    /// Compiles a tree that [`super::rewrite`] has prepared.
    pub fn compile(tree: &IdedExpr, patterns: &[Pattern]) -> Self {
        Self { root: Compiler { patterns }.node(tree), room: vec![0; ROOM_BYTES].into() }
    }

    /// The result, for the values that `field` gives by position.
    #[inline]
    pub fn value<'a>(
        &'a mut self,
        field: impl Fn(usize) -> Option<ValueRef<'a>>,
        used: Use,
    ) -> Option<ValueRef<'a>> {
        let mut run = Evaluation { field, room: Room(&mut self.room) };
        run.term(&self.root)?.to_value(used, &mut run.room)
    }

    /// The result, if it is a boolean.
    #[inline]
    pub fn holds<'a>(&'a mut self, field: impl Fn(usize) -> Option<ValueRef<'a>>) -> Option<bool> {
        Evaluation { field, room: Room(&mut self.room) }.holds(&self.root)
    }
}

#[derive(Debug, Default)]
enum Node {
    /// A part that only the interpreter can evaluate. An evaluation may never reach it.
    #[default]
    Interpreted,
    Field(usize),
    Constant(Term<'static>),
    Text(Box<str>),
    Not(Box<Node>),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    Conditional(Box<[Node; 3]>),
    Compare(Comparison, Box<[Node; 2]>),
    In(Comparison, Box<Node>, Vec<Node>),
    Matches(Box<Node>, Regex),
    Has(Box<Node>, Box<str>),
    Select(Box<Node>, Box<str>),
    Arithmetic(Operator, Hints, Box<[Node; 2]>),
    Call(Function, Vec<Node>),
}

struct Compiler<'a> {
    patterns: &'a [Pattern],
}

impl Compiler<'_> {
    fn node(&self, tree: &IdedExpr) -> Node {
        let node = match &tree.expr {
            _ if is_constant(tree) => self.constant(tree),
            Expr::Ident(name) => position(name, FIELD).map(Node::Field),
            Expr::Select(select) => {
                let make = if select.test { Node::Has } else { Node::Select };
                Some(make(self.node(&select.operand).into(), select.field.as_str().into()))
            }
            Expr::Call(call) => self.call(call),
            _ => None,
        };
        node.unwrap_or_default()
    }

    fn nodes<const N: usize>(&self, trees: [&IdedExpr; N]) -> Box<[Node; N]> {
        Box::new(trees.map(|tree| self.node(tree)))
    }

    fn constant(&self, tree: &IdedExpr) -> Option<Node> {
        let bindings = Bindings { values: &[], patterns: self.patterns };
        let node = super::resolve(tree, &bindings, |value| match text(value) {
            Some(text) => Some(Node::Text(text.into())),
            None => Term::of_constant(value).map(Node::Constant),
        });
        node.ok()?.filter(|_| budget_spent() <= BUDGET_PER_BYTE)
    }

    fn call(&self, call: &CallExpr) -> Option<Node> {
        let name = call.func_name.as_str();
        let parts: Vec<_> = call.target.as_deref().into_iter().chain(&call.args).collect();
        // The rewritten tree calls its own versions of the library's functions, with `#` in front.
        let overridden = name.strip_prefix('#').unwrap_or_default();
        Some(match (name, overridden, parts.as_slice()) {
            (op::LOGICAL_NOT, _, &[operand]) => Node::Not(self.node(operand).into()),
            (op::LOGICAL_AND, _, &[left, right]) => Node::And(self.nodes([left, right])),
            (op::LOGICAL_OR, _, &[left, right]) => Node::Or(self.nodes([left, right])),
            (op::CONDITIONAL, _, &[condition, then, otherwise]) => {
                Node::Conditional(self.nodes([condition, then, otherwise]))
            }
            (op::INDEX, _, &[map, key]) => {
                let Node::Text(key) = self.node(key) else { return None };
                Node::Select(self.node(map).into(), key)
            }
            (_, op::INDEX, &[list, index]) => {
                let Expr::Call(split) = &list.expr else { return None };
                let ("#split", [whole, between]) = (split.func_name.as_str(), &split.args[..])
                else {
                    return None;
                };
                let arguments = [whole, between, index].map(|tree| self.node(tree));
                Node::Call(functions::piece, arguments.into())
            }
            (_, "matches", &[text, pattern]) => {
                let Expr::Ident(name) = &pattern.expr else { return None };
                let Pattern(regex) = self.patterns.get(position(name, PATTERN)?)?;
                Node::Matches(self.node(text).into(), regex.clone())
            }
            (_, operator, &[left, right, hints])
                if !operator.starts_with(char::is_alphabetic) && !operator.is_empty() =>
            {
                let Expr::Literal(LiteralValue::Int(bits)) = &hints.expr else { return None };
                self.operator(operator, [left, right], Hints::from_bits(*bits.inner()))?
            }
            _ if parts.len() > MAX_ARGUMENTS => return None,
            _ => {
                let function = functions::find(name, call.target.is_some())?;
                Node::Call(function, parts.iter().map(|part| self.node(part)).collect())
            }
        })
    }

    fn operator(&self, name: &str, operands: [&IdedExpr; 2], hints: Hints) -> Option<Node> {
        let arithmetic = |operator| Node::Arithmetic(operator, hints, self.nodes(operands));
        let is_equality = [op::EQUALS, op::NOT_EQUALS, op::IN].contains(&name);
        let comparison = |holds: fn(Ordering) -> bool| Comparison { holds, is_equality, hints };
        let compare = |holds| Node::Compare(comparison(holds), self.nodes(operands));
        Some(match name {
            op::ADD => arithmetic(Operator::Add),
            op::SUBSTRACT => arithmetic(Operator::Subtract),
            op::MULTIPLY => arithmetic(Operator::Multiply),
            op::DIVIDE => arithmetic(Operator::Divide),
            op::MODULO => arithmetic(Operator::Remainder),
            op::LESS => compare(Ordering::is_lt),
            op::LESS_EQUALS => compare(Ordering::is_le),
            op::GREATER => compare(Ordering::is_gt),
            op::GREATER_EQUALS => compare(Ordering::is_ge),
            op::EQUALS => compare(Ordering::is_eq),
            op::NOT_EQUALS => compare(Ordering::is_ne),
            op::IN => {
                let [wanted, list] = operands;
                let Expr::List(list) = &list.expr else { return None };
                let constant = |item| is_constant(item).then(|| self.constant(item))?;
                let items = list.elements.iter().map(constant).collect::<Option<_>>()?;
                Node::In(comparison(Ordering::is_eq), self.node(wanted).into(), items)
            }
            _ => return None,
        })
    }
}

fn position(name: &str, prefix: &str) -> Option<usize> {
    name.strip_prefix(prefix)?.parse().ok()
}

fn is_constant(tree: &IdedExpr) -> bool {
    match &tree.expr {
        Expr::Literal(_) => true,
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).all(is_constant),
        _ => false,
    }
}

/// One run of a program.
struct Evaluation<'a, F> {
    field: F,
    room: Room<'a>,
}

impl<'a, F: Fn(usize) -> Option<ValueRef<'a>>> Evaluation<'a, F> {
    /// Evaluates a node. Most operands are leaves, which thus cost no call.
    #[inline(always)]
    fn term(&mut self, node: &'a Node) -> Option<Term<'a>> {
        match node {
            Node::Field(at) => Term::of((self.field)(*at)?),
            Node::Text(text) => Some(Term::Text(text)),
            Node::Constant(term) => Some(*term),
            _ => self.compute(node),
        }
    }

    fn compute(&mut self, node: &'a Node) -> Option<Term<'a>> {
        match node {
            Node::Interpreted => None,
            Node::Field(_) | Node::Text(_) | Node::Constant(_) => self.term(node),
            Node::Arithmetic(operator, hints, operands) => {
                let left = self.term(&operands[0])?;
                let right = self.term(&operands[1])?;
                operators::arithmetic(*operator, &left, &right, *hints, &mut self.room)
            }
            Node::Conditional(parts) => {
                let [condition, then, otherwise] = &**parts;
                let chosen = if self.holds(condition)? { then } else { otherwise };
                self.term(chosen)
            }
            Node::Select(map, key) => Term::of(self.entry(map, key)??),
            Node::Call(function, arguments) => {
                let mut terms = [Term::Null; MAX_ARGUMENTS];
                for (term, argument) in terms.iter_mut().zip(arguments) {
                    *term = self.term(argument)?;
                }
                function(&terms[..arguments.len()], &mut self.room)
            }
            Node::Not(_)
            | Node::And(_)
            | Node::Or(_)
            | Node::Compare(..)
            | Node::In(..)
            | Node::Matches(..)
            | Node::Has(..) => self.holds(node).map(Term::Bool),
        }
    }

    fn holds(&mut self, node: &'a Node) -> Option<bool> {
        Some(match node {
            Node::Not(operand) => !self.holds(operand)?,
            Node::And(operands) => self.holds(&operands[0])? && self.holds(&operands[1])?,
            Node::Or(operands) => self.holds(&operands[0])? || self.holds(&operands[1])?,
            Node::Compare(comparison, operands) => {
                let left = self.term(&operands[0])?;
                let right = self.term(&operands[1])?;
                comparison.apply(&left, &right, &mut self.room)?
            }
            Node::In(comparison, wanted, items) => {
                let wanted = self.term(wanted)?;
                for item in items {
                    let item = self.term(item)?;
                    if comparison.apply(&wanted, &item, &mut self.room)? {
                        return Some(true);
                    }
                }
                false
            }
            Node::Matches(text, regex) => match self.term(text)? {
                Term::Text(text) => regex.is_match(text),
                _ => return None,
            },
            Node::Has(map, key) => self.entry(map, key)?.is_some(),
            _ => match self.compute(node)? {
                Term::Bool(holds) => holds,
                _ => return None,
            },
        })
    }

    fn entry(&mut self, map: &'a Node, key: &str) -> Option<Option<ValueRef<'a>>> {
        let Term::Nested(map) = self.term(map)? else { return None };
        rule::entry(map, key)
    }
}
