//! The options of an emit, for when the default stream and anchors will not do.

use storm_topology::layout::TaskId;
use storm_topology::spec::DEFAULT_STREAM;

use crate::Held;

/// Where a tuple goes and which trees it joins, for the `emit_with` methods.
///
/// ```
/// # use storm_runtime::{Collector, Emit, Held};
/// # fn emits(out: &mut Collector, parts: &[Held]) {
/// out.emit_with(Emit::on("audit").unanchored(), ("seen",));
/// out.emit_with(Emit::default().anchored_to(parts), ("joined",));
/// # }
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Emit<'a> {
    pub(crate) stream: &'a str,
    pub(crate) direct: Option<TaskId>,
    /// The held inputs to anchor to, or `None` for the input being executed, if there is one.
    pub(crate) anchors: Option<&'a [Held]>,
}

/// On the default stream.
impl Default for Emit<'_> {
    fn default() -> Self {
        Self::on(DEFAULT_STREAM)
    }
}

impl<'a> Emit<'a> {
    /// On a named stream.
    pub fn on(stream: &'a str) -> Self {
        Self { stream, direct: None, anchors: None }
    }

    /// To one task of a bolt that subscribes with a direct grouping.
    pub fn direct(self, task: TaskId) -> Self {
        Self { direct: Some(task), ..self }
    }

    /// Joins the trees of these held inputs (one [`Held`], or a slice of them) and no others. If
    /// the new tuple fails, they all do. An input that is already settled is passed over.
    pub fn anchored_to(self, anchors: &'a (impl AsRef<[Held]> + ?Sized)) -> Self {
        Self { anchors: Some(anchors.as_ref()), ..self }
    }

    /// Joins no tree, so nothing is replayed if the new tuple is lost.
    pub fn unanchored(self) -> Self {
        Self { anchors: Some(&[]), ..self }
    }
}
