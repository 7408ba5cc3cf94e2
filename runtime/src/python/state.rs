//! A bolt's states: their values on the way to the child and back, and their migration.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::child::{Child, Lost, Site};
use super::pickle::{Item, Request};
use super::reply::{Reply, garbled};
use super::{DeclaredState, Python};
use crate::{Collector, Context, Error, Keeps, Key, Result, State, Value};

/// Leaves out the entry in which a stored dict lists its keys in their order.
fn without_order(value: Value) -> Value {
    match value {
        Value::List(items) => Value::List(items.into_iter().map(without_order).collect()),
        Value::Map(mut entries) => {
            entries.remove("$order");
            Value::Map(entries.into_iter().map(|(key, it)| (key, without_order(it))).collect())
        }
        scalar => scalar,
    }
}

#[derive(Clone)]
pub(super) struct States {
    /// The states in the order of their names, which is also that of the changes in a reply.
    states: Arc<[(String, State<Value>)]>,
    migrator: Arc<Migrator>,
}

impl States {
    pub fn new(python: &Arc<Python>, declared: &BTreeMap<String, DeclaredState>) -> Self {
        let migrator = Arc::new(Migrator {
            python: python.clone(),
            site: OnceLock::new(),
            child: Mutex::default(),
        });
        let states = declared.iter().map(|(name, declared)| {
            let state = State::named(name).version(declared.version);
            let lifetime = declared.expiry_micros.map(Duration::from_micros);
            (name.clone(), lifetime.into_iter().fold(state, State::expire_after))
        });
        Self { states: states.collect(), migrator }
    }

    pub fn declare(&self, keeps: &mut Keeps) {
        for (name, state) in self.states.iter() {
            if self.migrator.python.migrates(name) {
                let migrator = self.migrator.clone();
                let name = name.clone();
                let migrate = move |version, old| migrator.migrate(&name, version, &old);
                keeps.state_migrated_by(*state, Arc::new(migrate));
            } else {
                keeps.state(*state);
            }
        }
    }

    /// Says where a migration would run. A restore comes before any task opens.
    pub fn locate(&self, context: &Context) {
        self.migrator.site.get_or_init(|| Site::of(context));
    }

    /// Ends the child of a migration, once the restore is over.
    pub fn end_migration(&self) {
        self.migrator.child.lock().take();
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    pub fn named(&self, name: &str) -> Option<State<Value>> {
        self.states.iter().find(|(it, _)| it == name).map(|(_, state)| *state)
    }

    /// Writes one key's stored values, each at the end of its state's column.
    #[inline]
    pub fn read(&self, key: &Key, columns: &mut Columns, out: &mut Collector) -> Result<()> {
        for ((_, state), column) in self.states.iter().zip(&mut columns.0) {
            if out.state(*state).read(key, |value| column.owned(value))?.is_none() {
                column.absent();
            }
        }
        Ok(())
    }

    /// What a person is shown of a key: each state that has a value, or else null.
    pub fn describe(&self, key: &Key, out: &mut Collector) -> Result<Value> {
        let mut shown = BTreeMap::new();
        for (name, state) in self.states.iter() {
            shown.extend(out.state(*state).get(key)?.map(|it| (name.clone(), without_order(it))));
        }
        Ok(if shown.is_empty() { Value::Null } else { Value::Map(shown) })
    }

    pub fn columns(&self) -> Columns {
        Columns(self.states.iter().map(|_| Request::part()).collect())
    }

    /// Adds the columns to a request, as a dict by the names of their states.
    pub fn write(&self, columns: &Columns, request: &mut Request) {
        request.begin();
        for ((name, _), column) in self.states.iter().zip(&columns.0) {
            request.text(name);
            request.tuple_of(column);
        }
        request.end_dict();
    }

    /// Stores the values that a reply has changed. `keys` has the key of each slot.
    pub fn store(&self, reply: &Reply, keys: &[Key], out: &mut Collector) -> Result<()> {
        let stored = &reply.stored;
        for ((_, state), changes) in self.states.iter().zip(stored.root()) {
            let [slots, values] = stored.items_of(changes) else { return Err(garbled()) };
            let mut view = out.state(*state);
            for (slot, value) in stored.items_of(slots).iter().zip(stored.items_of(values)) {
                let Item::Value(Value::Int(slot)) = slot else { return Err(garbled()) };
                let key = keys.get(*slot as usize).ok_or_else(garbled)?;
                match value {
                    Item::Tuple(_) => view.delete(key).map(drop),
                    value => view.put(key, stored.lend(value).into()),
                }
                // Some values have been stored, and only a rollback can undo that.
                .map_err(Error::fatal)?;
            }
        }
        Ok(())
    }
}

/// For each state, the encoded values of some keys.
pub(super) struct Columns(Vec<Request>);

impl Columns {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.iter().map(Request::len).sum()
    }
}

/// Converts stored values with a class's `migrate` functions, in a child that has no instance.
struct Migrator {
    python: Arc<Python>,
    site: OnceLock<Result<Site>>,
    child: Mutex<Option<Child>>,
}

impl Migrator {
    fn migrate(&self, name: &str, version: u32, old: &Value) -> Result<Value> {
        let site = self.site.get().ok_or_else(|| Error::fatal("the bolt has no executor here"))?;
        let site = site.as_ref().map_err(Error::clone)?;
        let mut place = self.child.lock();
        let mut child = match place.take() {
            Some(child) => child,
            None => Child::spawn(&self.python, site, Waker::noop().clone())?,
        };
        let mut request = Request::new("migrate");
        request.text(&self.python.class);
        request.text(name);
        request.integer(version.into());
        request.owned(old);
        child.send(request);
        let reply = child.receive(site.timeouts.start, || false);
        let reply = reply.map_err(|Lost(why)| Error::fatal(why))?;
        let migrated = reply.succeeded().map_err(Error::fatal)?.stored_value();
        *place = Some(child);
        Ok(migrated)
    }
}
