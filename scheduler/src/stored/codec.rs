//! Converts between the types that the code works with and the frozen types of one format level.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;
use serde::de::DeserializeOwned;
use storm_topology::assignment::NodeId;
use storm_topology::ids::{AttemptId, Epoch, Generation, HandoverId, Revision, TimerId, UpdateId};
use storm_topology::layout::TaskId;

use crate::topology::BlobId;

/// A type that format level `LEVEL` can store.
pub(crate) trait Codec<const LEVEL: u32>: Sized {
    /// The type whose postcard encoding is the stored form. It never changes once it is released.
    type Frozen: Serialize + DeserializeOwned;

    /// Returns `None` for a value that uses anything which was added after this level.
    fn freeze(&self) -> Option<Self::Frozen>;

    fn thaw(frozen: Self::Frozen) -> Self;
}

/// Declares a frozen type for each of the live types listed, and the conversions between the two.
///
/// The conversions name every field and variant, so a change to a live type does not compile until
/// each level says what becomes of it. What was added after a level is listed under `later`. Such a
/// field reads as its default, and neither another value of it nor such a variant can be frozen.
macro_rules! frozen {
    (level $level:literal, $($more:literal),+; $($types:tt)+) => {
        $crate::stored::codec::frozen!(level $level; $($types)+);
        $crate::stored::codec::frozen!(level $($more),+; $($types)+);
    };
    (level $level:literal; $($kind:ident $name:ident $body:tt $(=> later $later:tt)?)+) => {
        $(const _: () = {
            use $crate::stored::codec::{Codec, frozen};
            frozen!(@$kind $level $name $body $($later)?);
        };)+
    };
    (@struct $level:literal $name:ident { $($field:ident: $type:ty),+ $(,)? }
        $({ $($later:ident: $later_type:ty),+ })?
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(crate) struct Stored { $($field: <$type as Codec<$level>>::Frozen),+ }

        impl Codec<$level> for $name {
            type Frozen = Stored;

            fn freeze(&self) -> Option<Stored> {
                $($((self.$later == <$later_type>::default()).then_some(())?;)+)?
                Some(Stored { $($field: Codec::<$level>::freeze(&self.$field)?),+ })
            }

            fn thaw(frozen: Stored) -> Self {
                Self {
                    $($field: <$type as Codec<$level>>::thaw(frozen.$field),)+
                    $($($later: Default::default(),)+)?
                }
            }
        }
    };
    (@enum $level:literal $name:ident
        { $($variant:ident $({ $($field:ident: $type:ty),+ $(,)? })? $(($only:ident: $only_type:ty))?),+ $(,)? }
        $({ $($later:ident),+ })?
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(crate) enum Stored {
            $($variant { $($($field: <$type as Codec<$level>>::Frozen),+)? $($only: <$only_type as Codec<$level>>::Frozen)? }),+
        }

        impl Codec<$level> for $name {
            type Frozen = Stored;

            fn freeze(&self) -> Option<Stored> {
                match self {
                    $(Self::$variant { $($($field),+)? $(0: $only)? } => Some(Stored::$variant {
                        $($($field: Codec::<$level>::freeze($field)?),+)?
                        $($only: Codec::<$level>::freeze($only)?)?
                    }),)+
                    $($(Self::$later { .. } => None,)+)?
                }
            }

            #[allow(clippy::init_numbered_fields)]
            fn thaw(frozen: Stored) -> Self {
                match frozen {
                    $(Stored::$variant { $($($field),+)? $($only)? } => Self::$variant {
                        $($($field: <$type as Codec<$level>>::thaw($field)),+)?
                        $(0: <$only_type as Codec<$level>>::thaw($only))?
                    },)+
                }
            }
        }
    };
}
pub(crate) use frozen;

/// These are stored as they are, at every level.
macro_rules! scalars {
    ($($type:ty),+) => {$(
        impl<const LEVEL: u32> Codec<LEVEL> for $type {
            type Frozen = Self;

            fn freeze(&self) -> Option<Self> {
                Some(self.to_owned())
            }

            fn thaw(frozen: Self) -> Self {
                frozen
            }
        }
    )+};
}
scalars!(bool, u16, u32, u64, String, BlobId, NodeId, TaskId);
scalars!(AttemptId, Epoch, Generation, HandoverId, Revision, TimerId, UpdateId);

macro_rules! collections {
    ($($collection:ident),+) => {$(
        impl<const LEVEL: u32, T: Codec<LEVEL>> Codec<LEVEL> for $collection<T> {
            type Frozen = Vec<T::Frozen>;

            fn freeze(&self) -> Option<Self::Frozen> {
                self.iter().map(T::freeze).collect()
            }

            fn thaw(frozen: Self::Frozen) -> Self {
                frozen.into_iter().map(T::thaw).collect()
            }
        }
    )+};
}
collections!(Vec, VecDeque);

macro_rules! tuples {
    ($(($($index:tt: $type:ident),+)),+) => {$(
        impl<const LEVEL: u32, $($type: Codec<LEVEL>),+> Codec<LEVEL> for ($($type),+) {
            type Frozen = ($($type::Frozen),+);

            fn freeze(&self) -> Option<Self::Frozen> {
                Some(($(self.$index.freeze()?),+))
            }

            fn thaw(frozen: Self::Frozen) -> Self {
                ($($type::thaw(frozen.$index)),+)
            }
        }
    )+};
}
tuples!((0: A, 1: B), (0: A, 1: B, 2: C));

impl<const LEVEL: u32, T: Codec<LEVEL>> Codec<LEVEL> for Option<T> {
    type Frozen = Option<T::Frozen>;

    fn freeze(&self) -> Option<Self::Frozen> {
        self.as_ref().map_or(Some(None), |value| value.freeze().map(Some))
    }

    fn thaw(frozen: Self::Frozen) -> Self {
        frozen.map(T::thaw)
    }
}

impl<const LEVEL: u32, T: Codec<LEVEL>> Codec<LEVEL> for BTreeMap<String, T> {
    type Frozen = Vec<(String, T::Frozen)>;

    fn freeze(&self) -> Option<Self::Frozen> {
        self.iter().map(|(key, value)| Some((key.clone(), value.freeze()?))).collect()
    }

    fn thaw(frozen: Self::Frozen) -> Self {
        frozen.into_iter().map(|(key, value)| (key, T::thaw(value))).collect()
    }
}
