//! How a metric is described, for any writer.

use gputopo_proto::v1::Device;

use super::inputs::Inputs;
use super::point::{Label, Point};

/// One row of a catalogue.
pub struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    /// A value that is unknown has no point, and a metric without points is not written.
    pub points: fn(&Inputs) -> Vec<Point<'_>>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// A value that may rise and fall.
    Gauge,
    /// A total that only rises, unless it starts again from zero.
    Counter,
}

/// Metrics that are served together, and that name a GPU in the same way.
pub struct Catalogue {
    /// The labels that every point about a GPU begins with.
    pub gpu_labels: for<'a> fn(&'a Inputs, &'a Device) -> Vec<Label<'a>>,
    /// The rows, by subject.
    pub subjects: &'static [&'static [Metric]],
}

impl Catalogue {
    pub fn metrics(&self) -> impl Iterator<Item = &'static Metric> {
        self.subjects.iter().copied().flatten()
    }
}
