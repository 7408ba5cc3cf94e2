//! The stored form of a key's windows: one map, in which what is not set is left out.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{KeyWindows, Owed};
use crate::StateValue;
use crate::spill::Paged;
use crate::value::ser::TRANSIENT;
use crate::window::pane::{Pane, is_zero};
use crate::window::panes::Panes;
use crate::window::shape::{Shape, Zone};
use crate::window::sliding::Sliding;

#[derive(Serialize)]
struct Written<'a, S> {
    shape: Shape,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<&'a Zone>,
    fired: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shown: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owed: Option<&'a Owed<S>>,
    panes: &'a Paged<Pane<S>>,
    #[serde(skip_serializing_if = "is_zero")]
    sets: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache: Option<Cache<'a, S>>,
}

/// It is here so that its memory counts towards the limit on state.
struct Cache<'a, S>(&'a Sliding<S>);

impl<S: Serialize> Serialize for Cache<'_, S> {
    fn serialize<T: Serializer>(&self, to: T) -> Result<T::Ok, T::Error> {
        to.serialize_newtype_struct(TRANSIENT, self.0)
    }
}

#[derive(Deserialize)]
#[serde(bound = "S: StateValue")]
struct Read<S> {
    shape: Shape,
    #[serde(default)]
    zone: Zone,
    fired: Option<i64>,
    shown: Option<i64>,
    floor: Option<i64>,
    owed: Option<Box<Owed<S>>>,
    panes: Paged<Pane<S>>,
    #[serde(default)]
    sets: u64,
}

impl<S: Serialize> Serialize for KeyWindows<S> {
    fn serialize<T: Serializer>(&self, to: T) -> Result<T::Ok, T::Error> {
        let Self { shape, fired, shown, floor, .. } = *self;
        let (panes, sets, sliding) = self.panes.parts();
        let zone = Some(&self.zone).filter(|zone| !zone.is_utc());
        let owed = self.owed.as_deref();
        let cache = sliding.map(Cache);
        Written { shape, zone, fired, shown, floor, owed, panes, sets, cache }.serialize(to)
    }
}

impl<'de, S: StateValue> Deserialize<'de> for KeyWindows<S> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Read { shape, zone, fired, shown, floor, owed, panes, sets } = Read::deserialize(from)?;
        let panes = Panes::from_stored(panes, sets);
        Ok(Self { shape, zone, fired, shown, floor, owed, panes, timer: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;
    use crate::window::items::Store;

    #[test]
    fn the_stored_form_of_the_first_release_is_read_and_written() {
        let stored = r#"{"fired":20,"panes":[{"last":24,"start":20,"state":7,"tuples":2}],"shape":["event",30,20]}"#;
        let panes: KeyWindows<i64> = serde_json::from_str(stored).unwrap();
        assert_eq!(
            (panes.shape.width, panes.next_due(&mut Store::none()).unwrap()),
            (10, Some(40))
        );
        assert_eq!(Value::from_serde(&panes).unwrap().to_string(), stored);
    }

    #[test]
    fn the_stored_form_of_windows_that_may_be_corrected_never_changes() {
        let stored = r#"{"fired":20,"floor":3,"owed":{"changed":[20],"swallowed":[[4,9]]},"panes":[{"last":4,"shown":1,"start":0,"state":1,"tuples":1},{"last":24,"start":20,"state":7,"tuples":2}],"shape":["event",30,20],"shown":40,"zone":"Europe/Berlin"}"#;
        let panes: KeyWindows<i64> = serde_json::from_str(stored).unwrap();
        assert_eq!(Value::from_serde(&panes).unwrap().to_string(), stored);
    }
}
