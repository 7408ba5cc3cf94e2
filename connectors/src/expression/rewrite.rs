//! Checks a parsed expression, and fits it for running.
//!
//! Fields become positions, patterns are compiled once, operators learn of the rule for values, and
//! whatever a loop touches is charged to the budget.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators as op};
use cel::common::value::CowVal;

use super::check::{self, Division, Known};
use super::functions::{
    CONDITION, FRACTIONAL, FUNCTIONS, HINTED, Hints, NUMBER, OVERRIDDEN, TEXT, TIME, WEIGH, WHOLE,
};
use super::values::Pattern;
use crate::kind::{Type, Types};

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

/// Each of these takes a missing value for the empty text.
const TAKES_TEXT: [&str; 13] = [
    "contains",
    "endsWith",
    "indexOf",
    "lastIndexOf",
    "lowerAscii",
    "matches",
    "replace",
    "size",
    "split",
    "startsWith",
    "string",
    "trim",
    "upperAscii",
];

const GIVES_TEXT: [&str; 8] =
    ["charAt", "join", "lowerAscii", "replace", "string", "substring", "trim", "upperAscii"];

/// A quotient of integers keeps its exact value through these.
const KEEPS_QUOTIENTS: [&str; 6] =
    [op::ADD, op::SUBSTRACT, op::MULTIPLY, op::DIVIDE, op::NEGATE, op::INDEX];

/// A cause and a suggestion.
type Refusal = (String, String);

/// Returns the expression's patterns, and the type of its result if that is known.
pub fn prepare(
    tree: &mut IdedExpr,
    fields: &[String],
    types: &Types,
) -> Result<(Vec<Pattern>, Option<Type>), Refusal> {
    let mut rewriter = Rewriter { fields, types, variables: Vec::new(), patterns: Vec::new() };
    let known = rewriter.visit(tree, 0)?;
    let kind = match (known.division, known.kind) {
        (Division::Ratio, Some(Type::Integer)) => Some(Type::CutRatio { is_certain: true }),
        (Division::Ratio, Some(Type::Number)) => Some(Type::CutRatio { is_certain: false }),
        // A duration that is emitted becomes its seconds.
        (_, Some(Type::Duration)) => Some(Type::Fraction),
        (_, kind) => kind,
    };
    Ok((rewriter.patterns, kind))
}

struct Rewriter<'a> {
    fields: &'a [String],
    types: &'a Types,
    /// Those of the loops around the node being visited, each with what its items have been through.
    variables: Vec<(String, Division)>,
    patterns: Vec<Pattern>,
}

impl Rewriter<'_> {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<Known, Refusal> {
        if depth > MAX_DEPTH {
            let cause = format!("it nests more than {MAX_DEPTH} deep");
            return Err((cause, "spread it over several bolts".into()));
        }
        let depth = depth + 1;
        Ok(match &mut node.expr {
            Expr::Literal(literal) => {
                let known = Known::constant(literal.to_val().into_owned());
                if matches!(literal, LiteralValue::String(_) | LiteralValue::Bytes(_)) {
                    self.charge(node);
                }
                known
            }
            // A loop's own accumulator.
            Expr::Ident(name) if name.starts_with('@') => Known::default(),
            Expr::Ident(name) if let Some(division) = self.variable(name) => {
                self.charge(node);
                Known { division, ..Known::default() }
            }
            Expr::Ident(name) if TYPES.contains(&name.as_str()) && !self.fields.contains(name) => {
                Known::default()
            }
            Expr::Ident(name) => self.field(&name.clone(), node)?,
            Expr::Call(CallExpr { func_name, target: None, args }) if func_name == "field" => {
                let name = literal(args.first().filter(|_| args.len() == 1), "field")?.to_owned();
                self.field(&name, node)?
            }
            Expr::Call(call) => self.call(call, depth)?,
            Expr::Select(select) => {
                let operand = self.visit(&mut select.operand, depth)?;
                if operand.kind.is_some_and(|kind| kind != Type::Map) {
                    let cause = format!("{} has no `{}`", operand.describe(), select.field);
                    return Err(misuse(cause));
                }
                match select.test {
                    true => Known::of(Some(Type::Boolean)),
                    false => Known { division: operand.division, ..Known::default() },
                }
            }
            Expr::List(list) => {
                let items = list.elements.iter_mut().map(|item| self.item(item, depth));
                let items = items.collect::<Result<Vec<_>, _>>()?;
                let is_fixed = items.iter().all(|item| item.constant.is_some());
                let value = is_fixed.then(|| check::evaluate(node, &[], &self.patterns).ok()?);
                Known {
                    kind: Some(Type::List),
                    constant: value.flatten(),
                    division: latest(&items),
                }
            }
            Expr::Map(map) => {
                let mut items = Vec::new();
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err(no_message());
                    };
                    let key = self.item(&mut entry.key, depth)?;
                    end_quotient(&mut entry.key, key);
                    items.push(self.item(&mut entry.value, depth)?);
                }
                Known { division: latest(&items), ..Known::of(Some(Type::Map)) }
            }
            Expr::Comprehension(each) => {
                let range = self.visit(&mut each.iter_range, depth)?;
                if range.kind.is_some_and(|kind| !matches!(kind, Type::List | Type::Map)) {
                    return Err(misuse(format!("{} has no items", range.describe())));
                }
                wrap(WEIGH, &mut each.iter_range);
                self.variables.push((each.iter_var.clone(), range.division));
                self.visit(&mut each.loop_cond, depth)?;
                let step = self.visit(&mut each.loop_step, depth)?;
                self.visit(&mut each.result, depth)?;
                self.variables.pop();
                Known { division: step.division, ..Known::default() }
            }
            Expr::Struct(_) | Expr::Unspecified => return Err(no_message()),
        })
    }

    fn variable(&self, name: &str) -> Option<Division> {
        self.variables.iter().rfind(|(variable, _)| variable == name).map(|(_, division)| *division)
    }

    /// A list or a map holds all its items at once, so they are charged outside loops too.
    fn item(&mut self, node: &mut IdedExpr, depth: usize) -> Result<Known, Refusal> {
        let known = self.visit(node, depth)?;
        let is_written_out = matches!(node.expr, Expr::Literal(_) | Expr::List(_) | Expr::Map(_));
        if self.variables.is_empty() && !is_written_out {
            wrap(WEIGH, node);
        }
        Ok(known)
    }

    fn call(&mut self, call: &mut CallExpr, depth: usize) -> Result<Known, Refusal> {
        let name = call.func_name.clone();
        let name = name.as_str();
        if name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(&name) {
            let cause = format!("it calls unknown function `{name}`");
            return Err((cause, format!("use one of {}", FUNCTIONS.join(", "))));
        }
        let pattern = (name == "matches").then(|| self.pattern(call.args.pop())).transpose()?;
        let has_target = call.target.is_some();
        let target = call.target.take().map(|target| *target);
        let mut parts: Vec<_> = target.into_iter().chain(call.args.drain(..)).collect();
        let takes_quotients = HINTED.iter().any(|(hinted, _)| *hinted == name)
            || [op::NEGATE, op::CONDITIONAL, "decimal", "double", "round"].contains(&name);
        let mut operands = Vec::new();
        for (index, part) in parts.iter_mut().enumerate() {
            let known = self.visit(part, depth)?;
            let takes_quotients = takes_quotients || (name == op::INDEX && index == 0);
            operands.push(if takes_quotients { known } else { end_quotient(part, known) });
        }
        // A loop builds its result in a form that the interpreter recognises.
        let is_accumulating = parts.first().is_some_and(is_accumulator);
        let is_logic = [op::CONDITIONAL, op::LOGICAL_AND, op::LOGICAL_OR].contains(&name);
        let shape = Call { name, has_target, operands: &operands, pattern };
        let mut known = if is_logic {
            logic(name, &mut parts, &operands)?
        } else if is_accumulating {
            *call = CallExpr { func_name: name.into(), target: None, args: parts };
            return Ok(Known { division: latest(&operands), ..Known::default() });
        } else {
            check::check_comparison(name, &operands).map_err(misuse)?;
            let build = |stand_ins| shape.build(stand_ins);
            check::try_call(name, &operands, build, &self.patterns).map_err(misuse)?
        };
        *call = shape.build(parts);
        if GIVES_TEXT.contains(&name) {
            known.kind = Some(Type::Text);
        }
        if KEEPS_QUOTIENTS.contains(&name) && known.kind != Some(Type::Fraction) {
            known.division = latest(&operands).max(shape.division());
        }
        Ok(known)
    }

    fn field(&self, name: &str, node: &mut IdedExpr) -> Result<Known, Refusal> {
        let index = self.fields.iter().position(|field| field == name).ok_or_else(|| {
            let fix = format!("use one of {}, and put text in quotes", self.fields.join(", "));
            (format!("it reads unknown field `{name}`"), fix)
        })?;
        node.expr = Expr::Ident(format!("{FIELD}{index}"));
        self.charge(node);
        Ok(Known::of(self.types.get(name).copied()))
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
            wrap(WEIGH, node);
        }
    }
}

/// A call whose operands have been visited. Its target, if it has one, is the first of them.
struct Call<'a> {
    name: &'a str,
    has_target: bool,
    operands: &'a [Known],
    pattern: Option<IdedExpr>,
}

impl Call<'_> {
    /// Makes the call as it will run.
    fn build(&self, mut parts: Vec<IdedExpr>) -> CallExpr {
        let name = self.name;
        for (index, (part, known)) in parts.iter_mut().zip(self.operands).enumerate() {
            self.readers(index, known).iter().for_each(|reader| wrap(reader, part));
        }
        let hints = HINTED.iter().any(|(hinted, _)| *hinted == name).then(|| Hints {
            left_is_text: self.operands.first().is_some_and(Known::is_text),
            right_is_text: self.operands.last().is_some_and(Known::is_text),
            has_ratio: self.operands.iter().any(|known| known.division == Division::Ratio),
        });
        // The interpreter's own `[]` copies nothing, and is enough for a fixed index.
        let is_fixed_index =
            name == op::INDEX && self.operands.last().is_some_and(|it| it.constant.is_some());
        if hints.is_some() || (OVERRIDDEN.iter().any(|it| it.0 == name) && !is_fixed_index) {
            parts.extend(self.pattern.clone().or(hints.map(Hints::to_expr)));
            return CallExpr { func_name: format!("#{name}"), target: None, args: parts };
        }
        let target = self.has_target.then(|| Box::new(parts.remove(0)));
        CallExpr { func_name: name.into(), target, args: parts }
    }

    /// The functions that read an operand as the type that the library's function wants.
    fn readers(&self, index: usize, known: &Known) -> &'static [&'static str] {
        let may_be_text = matches!(known.kind, None | Some(Type::Text));
        match (self.name, index) {
            ("double", _) => &[NUMBER, FRACTIONAL],
            ("int" | op::NEGATE, _) | ("charAt" | "substring", 1..) if may_be_text => &[NUMBER],
            ("bool" | op::LOGICAL_NOT, _) if may_be_text => &[CONDITION],
            (name, 0) if name.starts_with("get") && known.kind != Some(Type::Timestamp) => &[TIME],
            (name, 0) if may_be_text && TAKES_TEXT.contains(&name) => &[TEXT],
            _ => &[],
        }
    }

    fn division(&self) -> Division {
        match self.operands {
            [_, divisor] if self.name == op::DIVIDE && divisor.constant.is_none() => {
                Division::Ratio
            }
            _ if self.name == op::DIVIDE => Division::ByConstant,
            _ => Division::None,
        }
    }
}

/// Fits the operands of `&&`, `||` or `? :`, which may skip an operand and so cannot be tried.
fn logic(name: &str, parts: &mut [IdedExpr], operands: &[Known]) -> Result<Known, Refusal> {
    let conditions = if name == op::CONDITIONAL { 1 } else { 2 };
    for (part, known) in parts.iter_mut().zip(operands).take(conditions) {
        match known.kind {
            Some(Type::Boolean) => {}
            None if is_accumulator(part) => {}
            None | Some(Type::Text) => wrap(CONDITION, part),
            Some(_) => return Err(misuse(format!("{} is not true or false", known.describe()))),
        }
    }
    let [_, then, otherwise] = operands else { return Ok(Known::of(Some(Type::Boolean))) };
    let mut known = Known::of(Type::either(then.kind, otherwise.kind));
    for (part, (own, other)) in parts[1..].iter_mut().zip([(then, otherwise), (otherwise, then)]) {
        match other.kind {
            Some(Type::Fraction) if own.division != Division::None => wrap(FRACTIONAL, part),
            _ => known.division = known.division.max(own.division),
        }
    }
    Ok(known)
}

fn latest(parts: &[Known]) -> Division {
    parts.iter().map(|known| known.division).max().unwrap_or_default()
}

fn is_accumulator(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name.starts_with('@'))
}

/// Makes an integer of what may be a quotient of integers.
fn end_quotient(node: &mut IdedExpr, mut known: Known) -> Known {
    if std::mem::take(&mut known.division) != Division::None {
        wrap(WHOLE, node);
        let whole =
            known.constant.and_then(|value| super::numbers::whole(CowVal::Owned(value)).ok());
        known.constant = whole.map(CowVal::into_owned);
    }
    known
}

fn wrap(function: &str, node: &mut IdedExpr) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args });
}

fn literal<'a>(node: Option<&'a IdedExpr>, function: &str) -> Result<&'a str, Refusal> {
    match node.map(|node| &node.expr) {
        Some(Expr::Literal(LiteralValue::String(text))) => Ok(text.inner()),
        _ => Err((format!("`{function}` needs a fixed text"), "give it one, in quotes".into())),
    }
}

fn misuse(cause: String) -> Refusal {
    (cause, "correct it, or convert a value with `double`, `string` or `timestamp`".into())
}

fn no_message() -> Refusal {
    ("it builds a message, and there are no message types".into(), "write a map".into())
}
