//! What `top` knows of the cluster.

use std::collections::HashMap;
use std::sync::Arc;

use gputopo_proto::v1::{DeviceStatus, DeviceTelemetry};

use crate::analysis::assessment::Assessment;
use crate::view::cluster::Cluster;

#[derive(Default)]
pub struct Data {
    view: Arc<Cluster>,
    pub assessment: Assessment,
    /// The latest sample of each node, by its address.
    pub readings: HashMap<String, Vec<DeviceTelemetry>>,
    /// The latest sample of the open node, which has its links too.
    pub open_node_readings: Vec<DeviceTelemetry>,
}

impl Data {
    /// Each view is assessed once, however often it is drawn.
    pub fn set_view(&mut self, view: Arc<Cluster>) {
        if !Arc::ptr_eq(&view, &self.view) {
            self.assessment = Assessment::new(&view);
            self.view = view;
        }
    }
}

/// Leaves out old readings, which must not be shown as if they were new.
pub fn current(readings: &[DeviceTelemetry]) -> impl Iterator<Item = &DeviceTelemetry> + Clone {
    let gpus = readings.iter();
    gpus.filter(|gpu| gpu.status() == DeviceStatus::Ok)
}
