//! Which GPUs a node has, and whether they answer.

use gputopo_proto::v1::{Cause, DeviceStatus, Node};

use super::bench::{Bench, failure, gpu};
use crate::collector::STALE_AFTER_MS;
use crate::collector::supervisor::News;
use crate::sources::SourceKind;

#[test]
fn a_gpu_is_stale_only_past_the_limit_and_is_well_again_when_it_answers() {
    let mut bench = Bench::with_gpus(&[1, 2]);
    bench.wait(STALE_AFTER_MS, &[0]);
    assert_eq!(bench.statuses(), ["ok", "ok"]);
    bench.wait(1, &[0]);
    assert_eq!(bench.statuses(), ["ok", "stale"]);
    assert!(bench.judged().is_stale);
    bench.wait(1, &[1]);
    assert_eq!(bench.statuses(), ["ok", "ok"]);
    assert!(!bench.judged().is_stale);
}

#[test]
fn a_timeout_makes_a_known_gpu_stale_and_an_unknown_one_unreadable() {
    let mut bench = Bench::with_bus(&[1, 2]);
    bench.open(SourceKind::Nvml, 2);
    bench.describe(0, gpu(1));
    for unit in [0, 1] {
        bench.describe(unit, failure(DeviceStatus::Unreadable, Cause::Timeout));
    }
    assert_eq!(bench.statuses(), ["stale", "unreadable"]);
}

#[test]
fn a_gpu_that_leaves_the_bus_keeps_its_index_and_is_lost_until_its_driver_describes_it() {
    let mut bench = Bench::with_gpus(&[1, 2, 3]);
    bench.on_bus = vec![1, 3];
    bench.wait(100, &[0, 1, 2]);
    assert_eq!(bench.statuses(), ["ok", "lost", "ok"]);
    assert_eq!(bench.judged().node.devices[1].uuid, "GPU-2");

    bench.on_bus = vec![1, 2, 3];
    bench.wait(100, &[0, 1, 2]);
    assert_eq!(bench.statuses(), ["ok", "lost", "ok"]);
    bench.describe(1, gpu(2));
    assert_eq!(bench.statuses(), ["ok", "ok", "ok"]);
}

#[test]
fn a_gpu_that_a_fresh_collector_lacks_is_lost_only_once_the_list_is_whole() {
    let mut bench = Bench::with_gpus(&[1, 2, 3]);
    bench.open(SourceKind::Nvml, 2);
    bench.describe(0, gpu(1));
    assert_eq!(bench.statuses(), ["ok", "ok", "ok"]);
    bench.describe(1, gpu(3));
    assert_eq!(bench.statuses(), ["ok", "lost", "ok"]);
}

#[test]
fn a_unit_with_no_address_takes_the_slot_between_its_neighbours() {
    for on_bus in [&[1, 2, 3][..], &[]] {
        let mut bench = Bench::with_bus(on_bus);
        bench.open(SourceKind::Nvml, 3);
        bench.describe(0, gpu(1));
        bench.describe(1, failure(DeviceStatus::Lost, Cause::GpuLost));
        bench.describe(2, gpu(3));
        assert_eq!(bench.statuses(), ["ok", "lost", "ok"], "{on_bus:?}");
    }
}

#[test]
fn a_unit_with_no_address_is_blamed_on_no_slot_when_two_would_fit() {
    let mut bench = Bench::with_bus(&[1, 2, 3]);
    bench.open(SourceKind::Nvml, 2);
    bench.describe(0, gpu(1));
    bench.describe(1, failure(DeviceStatus::Lost, Cause::GpuLost));
    assert_eq!(bench.statuses(), ["ok", "unreadable", "unreadable"]);
}

#[test]
fn released_gpus_are_stale_at_once() {
    let mut bench = Bench::with_gpus(&[1]);
    bench.state.release();
    bench.tell(SourceKind::Nvml, News::Ended(None));
    assert_eq!(bench.statuses(), ["stale"]);
    let node = bench.judged().node;
    assert!(bench.state.order_for(SourceKind::Nvml, &node, 0).is_none());
    bench.state.take_back();
    assert!(bench.state.order_for(SourceKind::Nvml, &node, 0).is_some());
}

#[test]
fn a_fault_stands_while_the_gpus_are_released_and_taken_back() {
    let mut bench = Bench::with_gpus(&[]);
    assert_eq!(bench.codes(), ["no-gpus"]);
    bench.state.release();
    bench.tell(SourceKind::Nvml, News::Ended(None));
    bench.state.take_back();
    bench.state.order_for(SourceKind::Nvml, &Node::default(), 0);
    assert_eq!(bench.news(), ["finding-raised stale []"]);
}

#[test]
fn a_driver_that_starts_slowly_makes_the_node_stale_and_no_more() {
    let mut bench = Bench::with_bus(&[1, 2]);
    bench.state.order_for(SourceKind::Nvml, &Node::default(), 0);
    assert_eq!(bench.codes(), ["stale"]);
}
