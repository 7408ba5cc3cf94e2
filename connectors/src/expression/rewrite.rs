//! Checks a parsed expression, and fits it for running.
//!
//! Fields become positions, patterns are compiled once, operators learn of decimals, and whatever
//! a loop touches is charged to the budget.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

use super::functions::{FUNCTIONS, OPERATORS, WEIGH};
use super::values::Pattern;

pub const FIELD: &str = "#field";
pub const PATTERN: &str = "#pattern";

/// Evaluation recurses, on an executor's stack.
const MAX_DEPTH: usize = 32;

const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "decimal",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
];

/// A cause and a suggestion.
type Refusal = (String, String);

pub fn prepare(tree: &mut IdedExpr, fields: &[String]) -> Result<Vec<Pattern>, Refusal> {
    let mut rewriter = Rewriter { fields, variables: Vec::new(), patterns: Vec::new() };
    rewriter.visit(tree, 0)?;
    Ok(rewriter.patterns)
}

struct Rewriter<'a> {
    fields: &'a [String],
    /// Those of the loops around the node being visited.
    variables: Vec<String>,
    patterns: Vec<Pattern>,
}

impl Rewriter<'_> {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), Refusal> {
        if depth > MAX_DEPTH {
            let cause = format!("it nests more than {MAX_DEPTH} deep");
            return Err((cause, "spread it over several bolts".into()));
        }
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Literal(LiteralValue::String(_) | LiteralValue::Bytes(_)) => self.charge(node),
            Expr::Literal(_) => {}
            // A loop's own accumulator.
            Expr::Ident(name) if name.starts_with('@') => {}
            Expr::Ident(name) if self.variables.contains(name) => self.charge(node),
            Expr::Ident(name) if TYPES.contains(&name.as_str()) && !self.fields.contains(name) => {}
            Expr::Ident(name) => {
                node.expr = self.field(name)?;
                self.charge(node);
            }
            Expr::Call(CallExpr { func_name, target: None, args }) if func_name == "field" => {
                node.expr =
                    self.field(literal(args.first().filter(|_| args.len() == 1), "field")?)?;
                self.charge(node);
            }
            Expr::Call(call) => self.call(call, depth)?,
            Expr::Select(select) => self.visit(&mut select.operand, depth)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|it| self.item(it, depth))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err(no_message());
                    };
                    self.item(&mut entry.key, depth)?;
                    self.item(&mut entry.value, depth)?;
                }
            }
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range, depth)?;
                weigh(&mut each.iter_range);
                self.variables.push(each.iter_var.clone());
                for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                    self.visit(part, depth)?;
                }
                self.variables.pop();
            }
            Expr::Struct(_) | Expr::Unspecified => return Err(no_message()),
        }
        Ok(())
    }

    /// A list or a map holds all its items at once, so they are charged outside loops too.
    fn item(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), Refusal> {
        self.visit(node, depth)?;
        let is_written_out = matches!(node.expr, Expr::Literal(_) | Expr::List(_) | Expr::Map(_));
        if self.variables.is_empty() && !is_written_out {
            weigh(node);
        }
        Ok(())
    }

    fn call(&mut self, call: &mut CallExpr, depth: usize) -> Result<(), Refusal> {
        let name = call.func_name.clone();
        if name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(&name.as_str()) {
            let cause = format!("it calls unknown function `{name}`");
            return Err((cause, format!("use one of {}", FUNCTIONS.join(", "))));
        }
        let pattern = (name == "matches").then(|| self.pattern(call.args.pop())).transpose()?;
        for part in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            self.visit(part, depth)?;
        }
        // A loop builds its list with `+`, in a form that the interpreter recognises.
        let first = call.args.first().map(|first| &first.expr);
        let is_accumulating = matches!(first, Some(Expr::Ident(name)) if name.starts_with('@'));
        if OPERATORS.iter().any(|(operator, ..)| *operator == name) && !is_accumulating {
            call.args.splice(0..0, call.target.take().map(|target| *target));
            call.args.extend(pattern);
            call.func_name = format!("#{name}");
        }
        Ok(())
    }

    fn field(&self, name: &str) -> Result<Expr, Refusal> {
        match self.fields.iter().position(|field| field == name) {
            Some(index) => Ok(Expr::Ident(format!("{FIELD}{index}"))),
            None => Err((
                format!("it reads unknown field `{name}`"),
                format!("use one of {}, and put text in quotes", self.fields.join(", ")),
            )),
        }
    }

    fn pattern(&mut self, source: Option<IdedExpr>) -> Result<IdedExpr, Refusal> {
        let regex = crate::options::regex(literal(source.as_ref(), "matches")?);
        let regex = regex.map_err(|why| (why, "correct the pattern of `matches`".into()))?;
        self.patterns.push(Pattern(regex));
        let expr = Expr::Ident(format!("{PATTERN}{}", self.patterns.len() - 1));
        Ok(IdedExpr { id: 0, expr })
    }

    /// Outside loops, lists and maps, the depth of the source bounds how many copies are held.
    fn charge(&self, node: &mut IdedExpr) {
        if !self.variables.is_empty() {
            weigh(node);
        }
    }
}

fn weigh(node: &mut IdedExpr) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr { func_name: WEIGH.into(), target: None, args });
}

fn literal<'a>(node: Option<&'a IdedExpr>, function: &str) -> Result<&'a str, Refusal> {
    match node.map(|node| &node.expr) {
        Some(Expr::Literal(LiteralValue::String(text))) => Ok(text.inner()),
        _ => Err((format!("`{function}` needs a fixed text"), "give it one, in quotes".into())),
    }
}

fn no_message() -> Refusal {
    ("it builds a message, and there are no message types".into(), "write a map".into())
}
