//! Counts tuples by key.

use storm_runtime::{Bolt, Collector, Context, Result, Tuple, Value};

use crate::CountOptions;
use crate::fields::Positions;

/// Keeps a total for each key. At intervals, and at the end of input, it emits each total that has
/// changed: the key's values, then the count.
///
/// Totals live in memory, and an input is acked once it is counted. So they start again from zero
/// when the task restarts, and a replayed tuple counts twice.
#[derive(Debug)]
pub struct Count {
    options: CountOptions,
    by: Positions,
    /// From a key's bytes to its place in `totals` and `rows`.
    places: foldhash::HashMap<Box<[u8]>, usize>,
    /// Apart from `rows`, so that counting touches little memory.
    totals: Vec<Total>,
    /// What to emit for each key, but for the last value, which is filled in then.
    rows: Vec<Box<[Value]>>,
    changed: Vec<usize>,
    scratch: Vec<u8>,
}

#[derive(Debug, Default)]
struct Total {
    counted: i64,
    emitted: i64,
}

impl Count {
    /// Makes one task's instance.
    pub fn new(options: CountOptions) -> Self {
        let (by, places, totals, rows, changed, scratch) = Default::default();
        Self { options, by, places, totals, rows, changed, scratch }
    }
}

impl Bolt for Count {
    fn open(&mut self, context: &Context) -> Result<()> {
        context.tick_every(self.options.every);
        self.by = Positions::new(context, &self.options.by)?;
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        let by = self.by.of(input)?;
        let key = input.key(by, &mut self.scratch)?;
        let place = match self.places.get(key) {
            Some(&place) => place,
            None => {
                let values = by.iter().map(|&at| input.get::<Value>(at));
                self.rows.push(values.chain([Ok(Value::Null)]).collect::<Result<_>>()?);
                self.places.insert(key.into(), self.totals.len());
                self.totals.push(Total::default());
                self.totals.len() - 1
            }
        };
        let total = &mut self.totals[place];
        if total.counted == total.emitted {
            self.changed.push(place);
        }
        total.counted += 1;
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        for place in self.changed.drain(..) {
            let (total, row) = (&mut self.totals[place], &mut self.rows[place]);
            total.emitted = total.counted;
            row[self.options.by.len()] = Value::Int(total.counted);
            out.emit(&row[..]);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.tick(out)
    }
}
