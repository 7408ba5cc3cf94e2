//! A sink that picks its way of writing as it opens, since a topology's default guarantee is known
//! only once all of its components have been added.

use storm_runtime::internal::keep_output;
use storm_runtime::{Bolt, Collector, Context, Entries, Guarantee, Keeps, Result, Tuple};

pub struct ByGuarantee<Plain, Exact> {
    plain: Plain,
    exact: Exact,
    guarantee: Guarantee,
}

impl<Plain: Bolt, Exact: Bolt> ByGuarantee<Plain, Exact> {
    pub fn new(plain: Plain, exact: Exact) -> Self {
        Self { plain, exact, guarantee: Guarantee::default() }
    }

    fn chosen(&mut self) -> &mut dyn Bolt {
        match self.guarantee {
            Guarantee::ExactlyOnce => &mut self.exact,
            _ => &mut self.plain,
        }
    }
}

impl<Plain: Bolt, Exact: Bolt> Bolt for ByGuarantee<Plain, Exact> {
    fn declare(keeps: &mut Keeps) {
        keep_output(keeps);
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.guarantee = context.guarantee();
        self.chosen().open(context)
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.chosen().execute(input, out)
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.chosen().flush(out)
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        self.chosen().tick(out)
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        self.chosen().wake(out)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.chosen().finish(out)
    }

    fn snapshot(&mut self, entries: &mut Entries, out: &mut Collector) -> Result<()> {
        self.chosen().snapshot(entries, out)
    }

    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        self.chosen().committed(checkpoint)
    }

    fn close(&mut self) -> Result<()> {
        self.chosen().close()
    }
}
