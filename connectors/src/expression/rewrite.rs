//! Checks a parsed expression, and fits it for running.
//!
//! Fields become positions, patterns are compiled once, operators learn of the rule for values, and
//! whatever a loop touches is charged to the budget.

use std::collections::BTreeSet;
use std::ops::Range;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators as op};
use cel::common::value::CowVal;
use storm_runtime::ValueRef;
use storm_runtime::internal::rule::{self, Meaning};

use super::Expression;
use super::check::{self, Known};
use super::extensions::{self, EXTENSIONS, Extension, patterns};
use super::functions::{
    CONDITION, ENTRY_OR_NULL, FRACTIONAL, FUNCTIONS, HINTED, Hints, IN_ZONE, NUMBER, OPERAND,
    OVERRIDDEN, SETTLE, TEXT, TIME, TRUNCATE, UNCUT, WEIGH, text,
};
use super::values::Pattern;
use crate::kind::{Type, Types, Use, Uses};

pub const FIELD: &str = "#field";
pub const PATTERN: &str = "#pattern";
pub const NOW: &str = "#now";

/// The deepest nesting of an expression. Evaluation recurses, on an executor's stack.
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

/// The arguments in which each of these functions takes text, and so takes null for the empty text.
const TAKES_TEXT: [(&str, Range<usize>); 16] = [
    ("charAt", 0..1),
    ("contains", 0..2),
    ("endsWith", 0..2),
    ("indexOf", 0..2),
    ("join", 1..2),
    ("lastIndexOf", 0..2),
    ("lowerAscii", 0..1),
    ("matches", 0..1),
    ("replace", 0..3),
    ("size", 0..1),
    ("split", 0..2),
    ("startsWith", 0..2),
    ("string", 0..1),
    ("substring", 0..1),
    ("trim", 0..1),
    ("upperAscii", 0..1),
];

const GIVES_TEXT: [&str; 8] =
    ["charAt", "join", "lowerAscii", "replace", "string", "substring", "trim", "upperAscii"];

const ARITHMETIC: [&str; 6] =
    [op::ADD, op::SUBSTRACT, op::MULTIPLY, op::DIVIDE, op::MODULO, op::NEGATE];

/// Each of these functions makes a fraction of a quotient.
const GIVES_FRACTION: [&str; 3] = ["decimal", "double", "round"];

/// A cause and a suggestion.
type Refusal = (String, String);

/// Checks and rewrites a parsed tree. The expression that it returns has no name yet.
pub fn prepare(
    mut tree: IdedExpr,
    fields: &[String],
    types: &Types,
) -> Result<Expression, Refusal> {
    let is_conversion = matches!(&tree.expr, Expr::Call(call) if call.func_name == "string");
    let mut rewriter =
        Rewriter { fields, types, variables: Vec::new(), patterns: Vec::new(), uses: Uses::new() };
    let known = rewriter.visit(&mut tree, 0)?;
    let kind = match known.kind {
        _ if known.is_field => known.sources.first().and_then(|field| types.get(field)).copied(),
        Some(Type::Text) if !is_conversion => Some(Type::ComputedText),
        // A duration that is emitted becomes its seconds.
        Some(Type::Duration) => Some(Type::Fraction),
        kind => kind,
    };
    let Rewriter { patterns, uses, .. } = rewriter;
    Ok(Expression { tree, patterns, kind, uses, sources: known.sources, ..Expression::default() })
}

struct Rewriter<'a> {
    fields: &'a [String],
    types: &'a Types,
    /// The variables of the loops around the node being visited, each with what is known of its
    /// items.
    variables: Vec<(String, Known)>,
    patterns: Vec<Pattern>,
    uses: Uses,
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
            // The name is that of a loop's own accumulator.
            Expr::Ident(name) if name.starts_with('@') => Known::default(),
            Expr::Ident(name) if let Some(known) = self.variable(name) => {
                self.charge(node);
                known
            }
            Expr::Ident(name) if TYPES.contains(&name.as_str()) && !self.fields.contains(name) => {
                Known::default()
            }
            Expr::Ident(name) => self.field(&name.clone(), node)?,
            Expr::Call(CallExpr { func_name, target: None, args }) if func_name == "field" => {
                let name = literal(args.first().filter(|_| args.len() == 1), "field")?.to_owned();
                self.field(&name, node)?
            }
            Expr::Call(CallExpr { func_name, target: None, args })
                if func_name == "now" && args.is_empty() =>
            {
                node.expr = Expr::Ident(NOW.into());
                Known::of(Some(Type::Timestamp))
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
                    false => operand.item(),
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
                    has_text_items: !items.is_empty()
                        && items.iter().all(|item| item.kind == Some(Type::Text)),
                    ..Known::made_of(&items)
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
                Known { kind: Some(Type::Map), ..Known::made_of(&items) }
            }
            Expr::Comprehension(each) => {
                let range = self.visit(&mut each.iter_range, depth)?;
                if range.kind.is_some_and(|kind| !matches!(kind, Type::List | Type::Map)) {
                    return Err(misuse(format!("{} has no items", range.describe())));
                }
                wrap(WEIGH, &mut each.iter_range);
                self.variables.push((each.iter_var.clone(), range.item()));
                self.visit(&mut each.loop_cond, depth)?;
                let step = self.visit(&mut each.loop_step, depth)?;
                self.visit(&mut each.result, depth)?;
                self.variables.pop();
                Known { has_text_items: step.has_text_items, ..Known::made_of([&step]) }
            }
            Expr::Struct(_) | Expr::Unspecified => return Err(no_message()),
        })
    }

    fn variable(&self, name: &str) -> Option<Known> {
        self.variables
            .iter()
            .rfind(|(variable, _)| variable == name)
            .map(|(_, known)| known.clone())
    }

    /// Visits an item of a list or a map. Those hold all their items at once, so items are charged
    /// outside loops too.
    fn item(&mut self, node: &mut IdedExpr, depth: usize) -> Result<Known, Refusal> {
        let known = self.visit(node, depth)?;
        let is_written_out = matches!(node.expr, Expr::Literal(_) | Expr::List(_) | Expr::Map(_));
        if self.variables.is_empty() && !is_written_out {
            wrap(WEIGH, node);
        }
        Ok(known)
    }

    fn call(&mut self, call: &mut CallExpr, depth: usize) -> Result<Known, Refusal> {
        extensions::qualify(call);
        let name = call.func_name.clone();
        let name = name.as_str();
        let has_target = call.target.is_some();
        let target = call.target.take().map(|target| *target);
        let mut parts: Vec<_> = target.into_iter().chain(call.args.drain(..)).collect();
        let extension = find_function(name, parts.len())?;
        let takes_pattern = name == "matches" || name.starts_with("regex.");
        let pattern = takes_pattern.then(|| self.pattern(name, &mut parts)).transpose()?;
        let takes_quotients = HINTED.iter().any(|(hinted, _)| *hinted == name)
            || GIVES_FRACTION.contains(&name)
            || [op::NEGATE, op::CONDITIONAL, "int"].contains(&name);
        let mut operands = Vec::new();
        for (index, part) in parts.iter_mut().enumerate() {
            let known = self.visit(part, depth)?;
            if name == "coalesce" {
                select_or_null(part);
            }
            let takes_quotients = takes_quotients || (name == op::INDEX && index == 0);
            operands.push(if takes_quotients { known } else { end_quotient(part, known) });
        }
        self.record_uses(name, &operands);
        // A loop builds its result in a form that the interpreter recognises.
        let is_accumulating = parts.first().is_some_and(is_accumulator);
        let is_logic = [op::CONDITIONAL, op::LOGICAL_AND, op::LOGICAL_OR].contains(&name);
        let shape = Call { name, extension, has_target, operands: &operands, pattern };
        let known = if is_logic {
            logic(name, &mut parts, &operands)?
        } else if is_accumulating {
            *call = CallExpr { func_name: name.into(), target: None, args: parts };
            let has_text_items = operands.last().is_some_and(|added| added.has_text_items);
            return Ok(Known { has_text_items, ..Known::made_of(&operands) });
        } else {
            check::check_comparison(name, &operands).map_err(misuse)?;
            check::check_calendar(name, &operands).map_err(|why| (why, "correct it".into()))?;
            let build = |stand_ins| shape.build(stand_ins);
            check::try_call(name, &operands, build, &self.patterns).map_err(misuse)?
        };
        *call = shape.build(parts);
        if name == op::DIVIDE && self.is_never_cut(&operands) {
            let quotient = IdedExpr { id: 0, expr: Expr::Call(std::mem::take(call)) };
            *call = CallExpr { func_name: UNCUT.into(), target: None, args: vec![quotient] };
        }
        Ok(shape.result(known))
    }

    /// Whether a division reads a sum, or a number that an earlier bolt computed, that is whole only
    /// by chance. What a `map` has computed may still be put in buckets by a constant divisor.
    fn is_never_cut(&self, operands: &[Known]) -> bool {
        let is_ratio = operands.last().is_some_and(|divisor| divisor.constant.is_none());
        let fields = operands.iter().flat_map(|known| &known.sources);
        let mut kinds = fields.filter_map(|field| self.types.get(field));
        operands.iter().any(|known| known.has_total)
            || kinds.any(|&kind| kind == Type::Total || (is_ratio && kind == Type::Number))
    }

    /// Takes note of the fields that a call compares, or that meet a fraction in it.
    fn record_uses(&mut self, name: &str, operands: &[Known]) {
        let is_arithmetic = ARITHMETIC.contains(&name);
        let is_comparison = !is_arithmetic && HINTED.iter().any(|(hinted, _)| *hinted == name);
        let has_fraction = operands.iter().any(|known| known.kind == Some(Type::Fraction));
        let (used, operands) = match operands {
            [number, ..] if GIVES_FRACTION.contains(&name) || name == "sum" => {
                (Use::Fractional, std::slice::from_ref(number))
            }
            _ if has_fraction && (is_arithmetic || is_comparison || name == op::CONDITIONAL) => {
                (Use::Fractional, operands)
            }
            _ if is_comparison && !operands.iter().any(Known::is_missing) => {
                (Use::Compared, operands)
            }
            _ => return,
        };
        let fields = operands.iter().flat_map(|known| &known.sources);
        fields.for_each(|field| used.record(field, &mut self.uses));
    }

    fn field(&self, name: &str, node: &mut IdedExpr) -> Result<Known, Refusal> {
        let index = self.fields.iter().position(|field| field == name).ok_or_else(|| {
            let has_dots = |field: &&String| field.starts_with(&format!("{name}."));
            let fix = match self.fields.iter().find(has_dots) {
                Some(field) => format!("read a field whose name has a dot as `field({field:?})`"),
                None => format!("use one of {}, and put text in quotes", self.fields.join(", ")),
            };
            (format!("it reads unknown field `{name}`"), fix)
        })?;
        node.expr = Expr::Ident(format!("{FIELD}{index}"));
        self.charge(node);
        let kind = match self.types.get(name) {
            Some(Type::ComputedText) => Some(Type::Text),
            kind => kind.copied(),
        };
        Ok(Known { is_field: true, sources: [name.into()].into(), ..Known::of(kind) })
    }

    /// Takes the pattern out of a call's parts and compiles it. The group to extract becomes a number.
    fn pattern(&mut self, function: &str, parts: &mut Vec<IdedExpr>) -> Result<IdedExpr, Refusal> {
        let source = (parts.len() > 1).then(|| parts.remove(1));
        let regex = crate::options::regex(literal(source.as_ref(), function)?);
        let regex = regex.map_err(|why| (why, format!("correct the pattern of `{function}`")))?;
        if function.starts_with("regex.extract") {
            let group = patterns::group(&regex, parts.get(1).map(|part| &part.expr));
            let fix = "give a group's number or name after the pattern, or 0 for the whole match";
            let group = group.map_err(|why| (why, fix.into()))? as i64;
            parts.truncate(1);
            parts.push(IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Int(group.into())) });
        } else if let Ok(replacement) = literal(parts.get(1), function) {
            let fix = r"write a group as `r'\1'`";
            patterns::check_replacement(&regex, replacement).map_err(|why| (why, fix.into()))?;
        }
        self.patterns.push(Pattern(regex));
        let expr = Expr::Ident(format!("{PATTERN}{}", self.patterns.len() - 1));
        Ok(IdedExpr { id: 0, expr })
    }

    /// Charges a node inside a loop to the budget. Elsewhere, but for lists and maps, the depth of
    /// the source bounds how many copies are held.
    fn charge(&self, node: &mut IdedExpr) {
        if !self.variables.is_empty() {
            wrap(WEIGH, node);
        }
    }
}

/// A call whose operands have been visited. Its target, if it has one, is the first of them.
struct Call<'a> {
    name: &'a str,
    extension: Option<&'static Extension>,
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
            right_is_constant: self.operands.last().is_some_and(|it| it.constant.is_some()),
            looks_like_a_sum: self.looks_like_a_sum(),
        });
        // The interpreter's own `[]` copies nothing, and is enough for a key that has one spelling.
        let is_word = |key: &str| {
            let key = ValueRef::String(key);
            matches!(Meaning::of(key), Meaning::Word) && rule::boolean(key).is_none()
        };
        let fixed_key = self.operands.last().and_then(|it| text(it.constant.as_deref()?));
        let is_fixed_index = name == op::INDEX && fixed_key.is_some_and(is_word);
        let is_overridden = OVERRIDDEN.iter().any(|it| it.0 == name) && !is_fixed_index;
        if hints.is_some() || is_overridden || self.extension.is_some() {
            parts.extend(self.pattern.clone().or(hints.map(Hints::to_expr)));
            return CallExpr { func_name: format!("#{name}"), target: None, args: parts };
        }
        if self.has_target && name.starts_with("get") && parts.len() == 2 {
            let local = CallExpr { func_name: IN_ZONE.into(), target: None, args: parts };
            parts = vec![IdedExpr { id: 0, expr: Expr::Call(local) }];
        }
        let target = self.has_target.then(|| Box::new(parts.remove(0)));
        CallExpr { func_name: name.into(), target, args: parts }
    }

    /// The functions that read an operand as the type that the library's function wants.
    fn readers(&self, index: usize, known: &Known) -> &'static [&'static str] {
        let may_be_text = known.may_be_text();
        let takes_text =
            TAKES_TEXT.iter().any(|(name, at)| *name == self.name && at.contains(&index))
                || self.extension.is_some_and(|it| it.takes_text.contains(&index));
        let takes_time = self.name.starts_with("get") || self.name == "formatTime";
        match (self.name, index) {
            ("double", _) => &[NUMBER, FRACTIONAL],
            ("int", _) => &[NUMBER, TRUNCATE],
            (op::NEGATE, _) if may_be_text => &[OPERAND],
            ("charAt" | "substring", 1..) | ("splitIndex" | "regex.replace", 2) if may_be_text => {
                &[NUMBER]
            }
            ("bool" | op::LOGICAL_NOT, _) if may_be_text => &[CONDITION],
            (_, 0) if takes_time && known.kind != Some(Type::Timestamp) => &[TIME],
            _ if may_be_text && takes_text => &[TEXT],
            _ => &[],
        }
    }

    fn looks_like_a_sum(&self) -> bool {
        let is_made = |it: &Known| it.kind.is_some_and(Type::is_number) && !it.is_field;
        let is_varying_text = |it: &Known| it.is_text() && it.constant.is_none();
        self.operands.iter().any(is_made) && self.operands.iter().any(is_varying_text)
    }

    /// Adds what samples cannot tell to what is known of its result.
    fn result(&self, known: Known) -> Known {
        let has = |kind| self.operands.iter().any(|operand| operand.kind == Some(kind));
        let joins = self.name == op::ADD && has(Type::Text) && !has(Type::Duration);
        match (self.name, self.operands) {
            (name, _) if joins || GIVES_TEXT.contains(&name) => {
                Known { kind: Some(Type::Text), ..known }
            }
            ("coalesce", operands) => Known {
                kind: operands.iter().map(|operand| operand.kind).reduce(Type::either).flatten(),
                constant: known.constant,
                ..Known::made_of(operands)
            },
            (name, _) if let Some(extension) = self.extension => Known {
                kind: extension.gives,
                has_total: name == "sum",
                has_text_items: name == "regex.extractAll",
                ..known
            },
            ("split", _) => Known { has_text_items: true, ..known },
            (op::INDEX, [all, _]) => all.item(),
            (name, operands) if ARITHMETIC.contains(&name) && !has(Type::Fraction) => {
                let made = Known::made_of(operands);
                Known {
                    may_be_quotient: made.may_be_quotient
                        || name == op::DIVIDE
                        || operands.iter().any(Known::may_be_text),
                    has_total: made.has_total && name != op::MODULO,
                    sources: if name == op::MODULO { BTreeSet::new() } else { made.sources },
                    ..known
                }
            }
            _ => known,
        }
    }
}

/// Checks the name of a function, and gives its entry if it is an extension.
fn find_function(name: &str, arguments: usize) -> Result<Option<&'static Extension>, Refusal> {
    match extensions::find(name) {
        Some(Extension { counts, .. }) if !counts.contains(&arguments) => {
            let wanted = match (counts.start(), counts.end()) {
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} to {most}"),
            };
            let cause = format!("`{name}` takes {wanted} argument(s), and is given {arguments}");
            Err((cause, "correct the call".into()))
        }
        None if name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(&name) => {
            let mut known = FUNCTIONS.to_vec();
            known.extend(EXTENSIONS.iter().map(|extension| extension.name));
            known.sort_unstable();
            let cause = format!("it calls unknown function `{name}`");
            Err((cause, format!("use one of {}", known.join(", "))))
        }
        found => Ok(found),
    }
}

/// Has a path such as `user.address.city` give null where one of its keys is absent.
fn select_or_null(node: &mut IdedExpr) {
    if let Expr::Select(select) = &mut node.expr
        && !select.test
    {
        let mut map = std::mem::take(&mut *select.operand);
        select_or_null(&mut map);
        let key = Expr::Literal(LiteralValue::String(select.field.clone().into()));
        let args = vec![map, IdedExpr { id: 0, expr: key }];
        node.expr = Expr::Call(CallExpr { func_name: ENTRY_OR_NULL.into(), target: None, args });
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
    for (part, (own, other)) in parts[1..].iter_mut().zip([(then, otherwise), (otherwise, then)]) {
        if own.may_be_quotient && other.kind == Some(Type::Fraction) {
            wrap(FRACTIONAL, part);
        }
    }
    // A loop's `filter` adds an item in one branch, and keeps its list in the other.
    let has_text_items =
        then.has_text_items && (otherwise.has_text_items || is_accumulator(&parts[2]));
    let kind = Type::either(then.kind, otherwise.kind);
    Ok(Known { kind, has_text_items, ..Known::made_of([then, otherwise]) })
}

fn is_accumulator(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name.starts_with('@'))
}

/// Makes a plain number of what may be a quotient of integers.
fn end_quotient(node: &mut IdedExpr, mut known: Known) -> Known {
    if std::mem::take(&mut known.may_be_quotient) {
        wrap(SETTLE, node);
        let settled =
            known.constant.and_then(|value| super::numbers::settle(CowVal::Owned(value)).ok());
        known.constant = settled.map(CowVal::into_owned);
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
