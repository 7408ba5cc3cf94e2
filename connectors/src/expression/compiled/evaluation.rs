//! One run of a program.

use jiff::tz::TimeZone;
use storm_runtime::internal::rule::{self, Exact, Form};
use storm_runtime::{Timestamp, ToValue, Value, ValueRef};

use super::calendar::{self, Zone};
use super::operators::{self, Comparison};
use super::term::{Room, Term};
use super::{MAX_ARGUMENTS, Node, decimals};
use crate::expression::extensions::calendar::parse;
use crate::expression::extensions::lists::{Extreme, Sum};
use crate::expression::functions::BUDGET;
use crate::kind::Use;

pub(super) struct Evaluation<'a, F> {
    field: F,
    room: Room<'a>,
    /// The value of the innermost loop's variable.
    variable: Term<'a>,
    /// What `now()` gives, once it has been called.
    now: Option<Timestamp>,
    /// What a turn of a loop is charged.
    pass_cost: usize,
    /// No less than the interpreter would have spent by now.
    spent: usize,
}

/// Takes the items of a list, one by one.
type Visitor<'v, 'a, F> = &'v mut dyn FnMut(&mut Evaluation<'a, F>, Term<'a>) -> Option<()>;

impl<'a, F: Fn(usize) -> Option<ValueRef<'a>>> Evaluation<'a, F> {
    #[inline]
    pub fn new(field: F, room: Room<'a>, pass_cost: usize) -> Self {
        Self { field, room, variable: Term::Null, now: None, pass_cost, spent: pass_cost }
    }

    #[inline]
    pub fn value(&mut self, node: &'a Node, used: Use) -> Option<ValueRef<'a>> {
        self.term(node)?.to_value(used, &mut self.room)
    }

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
            Node::TextField(at) => match (self.field)(*at)? {
                ValueRef::Null => Some(Term::Text("")),
                value => Term::of(value),
            },
            Node::Variable => Some(self.variable),
            Node::Now => Some(Term::Time(*self.now.get_or_insert_with(Timestamp::now))),
            Node::Owned(value) => Term::of(value.to_value_ref()),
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
                function(self.arguments(arguments, &mut terms)?, &mut self.room)
            }
            Node::PatternCall(function, matcher, arguments) => {
                let mut terms = [Term::Null; MAX_ARGUMENTS];
                let terms = self.arguments(arguments, &mut terms)?;
                function(&mut matcher.borrow_mut(), terms, &mut self.room)
            }
            Node::Coalesce(choices) => self.coalesce(choices),
            Node::FormatTime(time, format, zone) => {
                let Term::Time(time) = self.term(time)? else { return None };
                self.with_zone(zone, |zone, room| format.write(time, zone, room).map(Term::Text))
            }
            Node::ParseTime(text, format, zone) => {
                let Term::Text(text) = self.term(text)? else { return None };
                self.with_zone(zone, |zone, _| parse(text, format, zone).ok().map(Term::Time))
            }
            Node::InZone(time, zone) => {
                let Term::Time(time) = self.term(time)? else { return None };
                self.with_zone(zone, |zone, _| calendar::local_clock(time, zone).map(Term::Time))
            }
            Node::Weigh(operand) => {
                let term = self.term(operand)?;
                self.charge(term.weight()).map(|()| term)
            }
            Node::List(_) | Node::Collect { .. } => self.list(node),
            Node::Map(entries) => self.map(entries),
            Node::Count(list) => self.count(list),
            Node::Sum(list) => self.sum(list),
            Node::Extreme(search, list) => self.extreme(*search, list),
            Node::Not(_)
            | Node::And(_)
            | Node::Or(_)
            | Node::Compare(..)
            | Node::InConstants(..)
            | Node::In(..)
            | Node::Matches(..)
            | Node::Has(..)
            | Node::Search { .. } => self.holds(node).map(Term::Bool),
        }
    }

    pub fn holds(&mut self, node: &'a Node) -> Option<bool> {
        Some(match node {
            Node::Not(operand) => !self.holds(operand)?,
            Node::And(operands) => self.holds(&operands[0])? && self.holds(&operands[1])?,
            Node::Or(operands) => self.holds(&operands[0])? || self.holds(&operands[1])?,
            Node::Compare(comparison, operands) => {
                let left = self.term(&operands[0])?;
                let right = self.term(&operands[1])?;
                comparison.apply(&left, &right, &mut self.room)?
            }
            Node::InConstants(comparison, wanted, items) => {
                let wanted = self.term(wanted)?;
                for item in items {
                    let item = self.term(item)?;
                    if comparison.apply(&wanted, &item, &mut self.room)? {
                        return Some(true);
                    }
                }
                false
            }
            Node::In(comparison, operands) => self.is_in(comparison, &operands[0], &operands[1])?,
            Node::Matches(text, regex) => match self.term(text)? {
                Term::Text(text) => regex.is_match(text),
                _ => return None,
            },
            Node::Has(map, key) => self.entry(map, key)?.is_some(),
            Node::Search { range, condition, wanted } => self.search(range, condition, *wanted)?,
            _ => match self.compute(node)? {
                Term::Bool(holds) => holds,
                _ => return None,
            },
        })
    }

    #[inline(always)]
    fn arguments<'t>(
        &mut self,
        nodes: &'a [Node],
        terms: &'t mut [Term<'a>; MAX_ARGUMENTS],
    ) -> Option<&'t [Term<'a>]> {
        for (term, node) in terms.iter_mut().zip(nodes) {
            *term = self.term(node)?;
        }
        terms.get(..nodes.len())
    }

    fn entry(&mut self, map: &'a Node, key: &str) -> Option<Option<ValueRef<'a>>> {
        let Term::Nested(map) = self.term(map)? else { return None };
        rule::entry(map, key)
    }

    /// Every choice is evaluated, since an error in a later one counts too.
    fn coalesce(&mut self, choices: &'a [Node]) -> Option<Term<'a>> {
        let mut chosen = Term::Null;
        for choice in choices {
            let choice = self.term(choice)?;
            if matches!(chosen, Term::Null | Term::Text("")) {
                chosen = choice;
            }
        }
        Some(chosen)
    }

    fn with_zone(
        &mut self,
        zone: &'a Zone,
        read: impl FnOnce(&TimeZone, &mut Room<'a>) -> Option<Term<'a>>,
    ) -> Option<Term<'a>> {
        match zone {
            Zone::Fixed(zone) => read(zone, &mut self.room),
            Zone::Named(name, known) => {
                let Term::Text(name) = self.term(name)? else { return None };
                known.borrow_mut().with(name, |zone| read(zone, &mut self.room))
            }
        }
    }

    fn charge(&mut self, units: usize) -> Option<()> {
        self.spent += units;
        (self.spent <= BUDGET).then_some(())
    }
}

/// The parts that go through lists. None stops early, since the interpreter makes a whole list before
/// it looks at any item, and would meet an error in a later one.
impl<'a, F: Fn(usize) -> Option<ValueRef<'a>>> Evaluation<'a, F> {
    fn for_each(&mut self, list: &'a Node, visit: Visitor<'_, 'a, F>) -> Option<()> {
        match list {
            Node::Weigh(list) => {
                self.charge(1)?;
                self.for_each(list, &mut |run, item| {
                    run.charge(item.weight())?;
                    visit(run, item)
                })
            }
            Node::List(items) => items.iter().try_for_each(|item| {
                let item = self.term(item)?;
                visit(self, item)
            }),
            Node::Collect { range, condition, item } => {
                self.for_each(range, &mut |run, variable| {
                    let made =
                        run.with_variable(variable, |run| match run.holds(condition)? {
                            true => run.term(item).map(Some),
                            false => Some(None),
                        })?;
                    made.map_or(Some(()), |item| visit(run, item))
                })
            }
            _ => {
                let list = self.term(list)?;
                self.for_each_of(list, visit)
            }
        }
    }

    fn for_each_of(&mut self, list: Term<'a>, visit: Visitor<'_, 'a, F>) -> Option<()> {
        let Term::Nested(list) = list else { return None };
        rule::items(list)?.try_for_each(|item| visit(self, Term::of(item)?))
    }

    /// Takes one turn of a loop.
    fn with_variable<T>(
        &mut self,
        variable: Term<'a>,
        body: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        self.charge(self.pass_cost)?;
        let outer = std::mem::replace(&mut self.variable, variable);
        let result = body(self);
        self.variable = outer;
        result
    }

    fn list(&mut self, list: &'a Node) -> Option<Term<'a>> {
        let mut items = Vec::new();
        self.for_each(list, &mut |run, item| {
            items.push(item.to_item(&mut run.room)?);
            Some(())
        })?;
        self.room.keep(Value::List(items))
    }

    fn map(&mut self, entries: &'a [(String, Node)]) -> Option<Term<'a>> {
        let entries = entries.iter().map(|(key, item)| {
            let item = self.term(item)?.to_item(&mut self.room)?;
            Some((key.clone(), item))
        });
        let entries = entries.collect::<Option<_>>()?;
        self.room.keep(Value::Map(entries))
    }

    fn count(&mut self, list: &'a Node) -> Option<Term<'a>> {
        let mut count = 0;
        self.for_each(list, &mut |_, _| {
            count += 1;
            Some(())
        })?;
        Some(Term::Int(count))
    }

    fn sum(&mut self, list: &'a Node) -> Option<Term<'a>> {
        let mut sum = Sum::default();
        self.for_each(list, &mut |run, item| match item.settle(Use::Fractional)? {
            Term::Decimal(term) => {
                sum.add_number(&Exact::Small(term.digits, term.scale), Form::Decimal);
                Some(())
            }
            term => sum.add(term.to_scalar(&mut run.room)?).ok(),
        })?;
        match (sum.form, &sum.total) {
            (Form::Float, total) => Some(Term::Float(total.to_f64())),
            (Form::Int, &Exact::Small(digits, 0)) => digits.try_into().ok().map(Term::Int),
            (Form::Decimal, &Exact::Small(digits, scale)) => {
                decimals::new(digits, scale.into()).map(Term::Decimal)
            }
            _ => None,
        }
    }

    fn extreme(&mut self, mut search: Extreme<'a>, list: &'a Node) -> Option<Term<'a>> {
        self.for_each(list, &mut |run, item| {
            search.offer(item.settle(Use::Compared)?.to_scalar(&mut run.room)?).ok()
        })?;
        Term::of(search.found)
    }

    fn search(&mut self, range: &'a Node, condition: &'a Node, wanted: bool) -> Option<bool> {
        let mut is_found = false;
        self.for_each(range, &mut |run, variable| {
            is_found =
                is_found || run.with_variable(variable, |run| run.holds(condition))? == wanted;
            Some(())
        })?;
        Some(is_found == wanted)
    }

    fn is_in(&mut self, comparison: &Comparison, wanted: &'a Node, all: &'a Node) -> Option<bool> {
        let wanted = self.term(wanted)?;
        let mut is_found = false;
        let compare: Visitor<'_, 'a, F> = &mut |run, item| {
            is_found = is_found || comparison.apply(&wanted, &item, &mut run.room)?;
            Some(())
        };
        if all.is_streamed() {
            self.for_each(all, compare)?;
            return Some(is_found);
        }
        let all = self.term(all)?;
        if let (Term::Text(key), Term::Nested(map)) = (wanted, all)
            && let Some(entry) = rule::entry(map, key)
        {
            // A key that spells a number may be there in another spelling.
            let is_word = key.starts_with(char::is_alphabetic);
            return (entry.is_some() || is_word).then_some(entry.is_some());
        }
        self.for_each_of(all, compare)?;
        Some(is_found)
    }
}
