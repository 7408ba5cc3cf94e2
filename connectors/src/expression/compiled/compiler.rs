//! From a prepared tree to compiled code. Constants, patterns, formats and zones are made ready here.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, MapExpr, operators as op,
};
use cel::common::types::CelBytes;
use jiff::tz::TimeZone;
use regex::Regex;
use storm_runtime::Value;

use super::calendar::{Format, Zone};
use super::operators::Comparison;
use super::term::Term;
use super::{BUDGET_PER_BYTE, MAX_ARGUMENTS, Node, Program, functions};
use crate::expression::extensions::calendar;
use crate::expression::extensions::lists::Extreme;
use crate::expression::extensions::patterns::Matcher;
use crate::expression::functions::{Hints, IN_ZONE, TEXT, WEIGH, budget_spent, text};
use crate::expression::numbers::Operator;
use crate::expression::rewrite::{FIELD, NOW, PATTERN};
use crate::expression::values::Pattern;
use crate::expression::{Bindings, resolve};
use crate::kind::Use;

#[derive(Clone, Copy)]
pub(super) struct Compiler<'a> {
    pub patterns: &'a [Pattern],
    /// The variable of the innermost loop. Those of the loops around it are left to the interpreter.
    pub variable: Option<&'a str>,
}

impl Compiler<'_> {
    pub fn node(&self, tree: &IdedExpr) -> Node {
        let node = match &tree.expr {
            _ if is_constant(tree) => self.constant(tree),
            Expr::Ident(name) if name == NOW => Some(Node::Now),
            Expr::Ident(name) if self.variable == Some(name.as_str()) => Some(Node::Variable),
            Expr::Ident(name) => position(name, FIELD).map(Node::Field),
            Expr::Select(select) => {
                let make = if select.test { Node::Has } else { Node::Select };
                Some(make(self.boxed(&select.operand), select.field.as_str().into()))
            }
            Expr::Call(call) => self.call(call),
            Expr::List(list) => {
                Some(Node::List(list.elements.iter().map(|item| self.node(item)).collect()))
            }
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(each) => self.comprehension(each),
            _ => None,
        };
        made_once(node.unwrap_or_default())
    }

    fn boxed(&self, tree: &IdedExpr) -> Box<Node> {
        Box::new(self.node(tree))
    }

    fn nodes<const N: usize>(&self, trees: [&IdedExpr; N]) -> Box<[Node; N]> {
        Box::new(trees.map(|tree| self.node(tree)))
    }

    fn all(&self, trees: &[&IdedExpr]) -> Vec<Node> {
        trees.iter().map(|tree| self.node(tree)).collect()
    }

    fn constant(&self, tree: &IdedExpr) -> Option<Node> {
        let node = resolve(tree, &Bindings::new(&[], self.patterns), |value| {
            if let Some(text) = text(value) {
                Some(Node::Text(text.into()))
            } else if let Some(bytes) = value.downcast_ref::<CelBytes<'_>>() {
                Some(Node::Owned(Value::Bytes(bytes.inner().into())))
            } else {
                Term::of_constant(value).map(Node::Constant)
            }
        });
        node.ok()?.filter(|_| budget_spent() <= BUDGET_PER_BYTE)
    }

    fn fixed_text(&self, tree: &IdedExpr) -> Option<Box<str>> {
        if let Node::Text(text) = self.node(tree) { Some(text) } else { None }
    }

    fn map(&self, map: &MapExpr) -> Option<Node> {
        let mut entries = Vec::new();
        let mut keys = BTreeSet::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return None };
            let key = self.fixed_text(&entry.key).filter(|key| keys.insert(key.clone()))?;
            entries.push((key.into(), self.node(&entry.value)));
        }
        Some(Node::Map(entries))
    }

    /// Recognises a macro by the step that it was expanded to.
    fn comprehension(&self, each: &ComprehensionExpr) -> Option<Node> {
        let body = Compiler { patterns: self.patterns, variable: Some(each.iter_var.as_str()) };
        let range = self.boxed(&each.iter_range);
        let Expr::Call(step) = &each.loop_step.expr else { return None };
        let (condition, append) = match (step.func_name.as_str(), &step.args[..]) {
            (name @ (op::LOGICAL_AND | op::LOGICAL_OR), [_, condition]) => {
                let wanted = name == op::LOGICAL_OR;
                return Some(Node::Search { range, condition: body.boxed(condition), wanted });
            }
            (op::CONDITIONAL, [condition, append, _]) => (body.boxed(condition), append),
            _ => (Node::Constant(Term::Bool(true)).into(), &each.loop_step),
        };
        let Expr::Call(append) = &append.expr else { return None };
        let Expr::List(added) = &append.args.get(1)?.expr else { return None };
        Some(Node::Collect { range, condition, item: body.boxed(added.elements.first()?) })
    }

    fn call(&self, call: &CallExpr) -> Option<Node> {
        let name = call.func_name.as_str();
        let parts: Vec<_> = call.target.as_deref().into_iter().chain(&call.args).collect();
        // The rewritten tree calls its own versions of the library's functions, with `#` in front.
        let overridden = name.strip_prefix('#').unwrap_or_default();
        Some(match (name, overridden, parts.as_slice()) {
            (op::LOGICAL_NOT, _, &[operand]) => Node::Not(self.boxed(operand)),
            (op::LOGICAL_AND, _, &[left, right]) => Node::And(self.nodes([left, right])),
            (op::LOGICAL_OR, _, &[left, right]) => Node::Or(self.nodes([left, right])),
            (op::CONDITIONAL, _, &[condition, then, otherwise]) => {
                Node::Conditional(self.nodes([condition, then, otherwise]))
            }
            (op::INDEX, _, &[map, key]) => Node::Select(self.boxed(map), self.fixed_text(key)?),
            (_, op::INDEX, &[list, index])
                if let Expr::Call(split) = &list.expr
                    && let ("#split", [whole, between]) =
                        (split.func_name.as_str(), &split.args[..]) =>
            {
                Node::Call(functions::piece, self.all(&[whole, between, index]))
            }
            (WEIGH, _, &[operand]) => Node::Weigh(self.boxed(operand)),
            (TEXT, _, &[operand])
                if let Expr::Ident(field) = &operand.expr
                    && let Some(at) = position(field, FIELD) =>
            {
                Node::TextField(at)
            }
            (IN_ZONE, _, &[time, zone]) => Node::InZone(self.boxed(time), self.zone(Some(zone))?),
            (_, "formatTime", &[time, format, ref zone @ ..]) => {
                let format = Format::new(self.format(format)?);
                Node::FormatTime(self.boxed(time), format, self.zone(zone.first().copied())?)
            }
            (_, "parseTime", &[text, format, ref zone @ ..]) => {
                let zone = self.zone(zone.first().copied())?;
                Node::ParseTime(self.boxed(text), self.format(format)?, zone)
            }
            (_, "matches", &[text, pattern]) => {
                Node::Matches(self.boxed(text), self.pattern(pattern)?.clone())
            }
            (_, _, &[ref arguments @ .., pattern]) if overridden.starts_with("regex.") => {
                let matcher = RefCell::new(Matcher::new(self.pattern(pattern)?));
                Node::PatternCall(functions::of_pattern(name)?, matcher, self.all(arguments))
            }
            (_, "coalesce", choices) => Node::Coalesce(self.all(choices)),
            (_, "sum", &[list]) => Node::Sum(self.boxed(list)),
            (_, "min", &[list]) => Node::Extreme(Extreme::MIN, self.boxed(list)),
            (_, "max", &[list]) => Node::Extreme(Extreme::MAX, self.boxed(list)),
            (_, operator, &[left, right, hints])
                if !operator.starts_with(char::is_alphabetic) && !operator.is_empty() =>
            {
                let Expr::Literal(LiteralValue::Int(bits)) = &hints.expr else { return None };
                self.operator(operator, [left, right], Hints::from_bits(*bits.inner()))?
            }
            _ if parts.len() > MAX_ARGUMENTS => return None,
            _ => {
                let function = functions::find(name, call.target.is_some())?;
                let mut arguments = self.all(&parts);
                match &arguments[..] {
                    [list] if name == "size" && list.is_streamed() => {
                        Node::Count(arguments.pop()?.into())
                    }
                    _ => Node::Call(function, arguments),
                }
            }
        })
    }

    fn pattern(&self, tree: &IdedExpr) -> Option<&Regex> {
        let Expr::Ident(name) = &tree.expr else { return None };
        Some(&self.patterns.get(position(name, PATTERN)?)?.0)
    }

    fn format(&self, tree: &IdedExpr) -> Option<Box<str>> {
        self.fixed_text(tree).filter(|format| calendar::check_format(format).is_ok())
    }

    fn zone(&self, name: Option<&IdedExpr>) -> Option<Zone> {
        Some(match name.map(|name| self.node(name)) {
            None => Zone::Fixed(TimeZone::UTC),
            Some(Node::Text(name)) => Zone::Fixed(calendar::zone(&name).ok()?),
            Some(name) => Zone::Named(name.into(), Default::default()),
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
            op::IN => match &operands[1].expr {
                Expr::List(list) if list.elements.iter().all(is_constant) => {
                    let items = list.elements.iter().map(|item| self.constant(item));
                    let items = items.collect::<Option<_>>()?;
                    Node::InConstants(comparison(Ordering::is_eq), self.boxed(operands[0]), items)
                }
                _ => Node::In(comparison(Ordering::is_eq), self.nodes(operands)),
            },
            _ => return None,
        })
    }
}

/// Makes a list or a map now, if all of its items are constants.
fn made_once(node: Node) -> Node {
    let is_fixed = |item: &Node| matches!(item, Node::Constant(_) | Node::Text(_) | Node::Owned(_));
    let is_fixed = match &node {
        Node::List(items) => items.iter().all(is_fixed),
        Node::Map(entries) => entries.iter().all(|(_, item)| is_fixed(item)),
        _ => false,
    };
    if !is_fixed {
        return node;
    }
    let mut program = Program::new(node, 0);
    let value = program.value(|_| None, Use::Plain).map(Value::from);
    value.map_or(program.root, Node::Owned)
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
