//! The state on a clock that moves only when a test says so.

use gputopo_proto::v1::*;
use gputopo_shared::text::word;

use super::{Assembly, NodeState};
use crate::collector::STALE_AFTER_MS;
use crate::collector::supervisor::News;
use crate::sources::SourceKind;
use crate::sources::notes::problem;
use crate::sources::protocol::{FaultReport, HostReport, OpenedReport, Report};

const UNIX_AT_START_MS: u64 = 1_800_000_000_000;

fn address(bus: u32) -> String {
    format!("0000:{bus:02x}:00.0")
}

fn gpu(bus: u32) -> Device {
    Device {
        vendor: Vendor::Nvidia.into(),
        uuid: format!("GPU-{bus}"),
        pci_address: address(bus),
        status: DeviceStatus::Ok.into(),
        ..Device::default()
    }
}

fn failure(status: DeviceStatus, cause: Cause) -> Device {
    Device {
        vendor: Vendor::Nvidia.into(),
        status: status.into(),
        problems: vec![problem(Aspect::Device, cause, "it failed")],
        ..Device::default()
    }
}

struct Bench {
    state: NodeState,
    now_ms: u64,
    on_bus: Vec<u32>,
}

impl Bench {
    /// The bus shows these GPUs, and the driver has not opened yet.
    fn with_bus(buses: &[u32]) -> Self {
        let mut bench = Self {
            state: NodeState::new(&[SourceKind::Host, SourceKind::Nvml], vec![Vendor::Nvidia]),
            now_ms: 0,
            on_bus: buses.into(),
        };
        bench.open(SourceKind::Host, 1);
        bench.scan_bus();
        bench
    }

    /// The bus and the driver both show these GPUs.
    fn with_gpus(buses: &[u32]) -> Self {
        let mut bench = Self::with_bus(buses);
        bench.list(buses);
        bench
    }

    fn tell(&mut self, kind: SourceKind, news: News) {
        self.state.absorb(kind, news, self.now_ms);
    }

    fn open(&mut self, kind: SourceKind, units: usize) {
        let opened = OpenedReport {
            units: units as u32,
            ..OpenedReport::default()
        };
        self.tell(kind, News::Opened(opened));
    }

    /// A fresh collector opens, and lists these GPUs.
    fn list(&mut self, buses: &[u32]) {
        self.open(SourceKind::Nvml, buses.len());
        for (bus, unit) in buses.iter().zip(0..) {
            self.describe(unit, gpu(*bus));
        }
    }

    fn describe(&mut self, unit: u32, device: Device) {
        self.report(Report {
            unit,
            device: Some(device),
            ..Report::default()
        });
    }

    fn report(&mut self, report: Report) {
        self.tell(SourceKind::Nvml, News::Report(report.into()));
    }

    fn xid(&mut self, bus: u32, code: u32) {
        let fault = FaultReport {
            pci_address: address(bus),
            xid: Some(code),
        };
        // A source that lists no GPU reports it, as the kernel's log would.
        self.tell(SourceKind::Host, News::Fault(fault));
    }

    fn scan_bus(&mut self) {
        let slots = self.on_bus.iter().map(|bus| Device {
            uuid: String::new(),
            status: DeviceStatus::Unreadable.into(),
            ..gpu(*bus)
        });
        let host = HostReport {
            slots: slots.collect(),
            ..HostReport::default()
        };
        let report = Report {
            host: Some(host),
            ..Report::default()
        };
        self.tell(SourceKind::Host, News::Report(report.into()));
    }

    /// Time passes. Then the host and these units say that nothing has changed.
    fn wait(&mut self, duration_ms: u64, answering_units: &[u32]) {
        self.now_ms += duration_ms;
        self.scan_bus();
        for &unit in answering_units {
            self.report(Report {
                unit,
                ..Report::default()
            });
        }
    }

    fn judged(&mut self) -> Assembly {
        let mut assembly = self.state.assemble(self.now_ms);
        self.state
            .judge(&mut assembly, UNIX_AT_START_MS + self.now_ms);
        assembly
    }

    fn statuses(&mut self) -> Vec<String> {
        let devices = self.judged().node.devices;
        devices.iter().map(|gpu| word(gpu.status())).collect()
    }

    fn codes(&mut self) -> Vec<String> {
        let findings = self.judged().node.findings.into_iter();
        findings.map(|finding| finding.code).collect()
    }

    /// The events about findings since the last look.
    fn news(&mut self) -> Vec<String> {
        let mut news = Vec::new();
        for event in self.judged().events {
            if let Some(finding) = &event.finding {
                news.push(format!(
                    "{} {} {:?}",
                    word(event.kind()),
                    finding.code,
                    finding.gpus
                ));
            }
        }
        news
    }
}

const NOTHING: [&str; 0] = [];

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
fn an_xid_that_comes_before_the_driver_answers_is_kept() {
    let mut bench = Bench::with_bus(&[1]);
    bench.xid(1, 95);
    bench.list(&[1]);
    assert_eq!(bench.codes(), ["xid"]);
}

#[test]
fn a_new_gpu_in_a_slot_starts_without_the_old_ones_errors() {
    let mut bench = Bench::with_gpus(&[1]);
    bench.xid(1, 95);
    assert_eq!(bench.news(), ["finding-raised xid [0]"]);
    bench.describe(
        0,
        Device {
            uuid: "GPU-new".into(),
            ..gpu(1)
        },
    );
    let cleared = bench.judged().events.remove(0);
    assert_eq!(cleared.kind(), EventKind::FindingCleared);
    assert_eq!(cleared.uuid, "GPU-1");
}

#[test]
fn a_finding_that_gpus_share_starts_and_ends_for_each_by_itself() {
    let mut bench = Bench::with_gpus(&[1, 2]);
    bench.wait(1000, &[0, 1]);
    bench.xid(1, 95);
    assert_eq!(bench.news(), ["finding-raised xid [0]"]);
    bench.wait(60_000, &[0, 1]);
    bench.xid(2, 95);
    assert_eq!(bench.news(), ["finding-raised xid [1]"]);
    let shared = bench.judged().node.findings.remove(0);
    assert_eq!(shared.gpus, [0, 1]);
    assert_eq!(shared.since_unix_ms, Some(UNIX_AT_START_MS + 1000));

    bench.wait(250_000, &[0, 1]);
    assert_eq!(bench.news(), ["finding-cleared xid [0]"]);
    let left = bench.judged().node.findings.remove(0);
    assert_eq!(left.since_unix_ms, Some(UNIX_AT_START_MS + 61_000));
}

#[test]
fn a_node_with_a_standing_fault_does_not_change_with_time() {
    let mut bench = Bench::with_gpus(&[1, 2]);
    bench.describe(1, failure(DeviceStatus::Lost, Cause::GpuLost));
    let first = bench.judged().node;
    bench.wait(3_600_000, &[0, 1]);
    assert_eq!(bench.news(), NOTHING);
    assert_eq!(bench.judged().node, first);
    assert_eq!(bench.codes(), ["gpu-lost"]);
}

fn run_for(bench: &mut Bench, seconds: u32, reason: ThrottleReason) -> Vec<String> {
    for _ in 0..seconds {
        bench.wait(1000, &[]);
        let readings = DeviceTelemetry {
            throttle: Some(Throttle {
                reasons: vec![reason.into()],
            }),
            ..DeviceTelemetry::default()
        };
        bench.report(Report {
            telemetry: Some(readings),
            ..Report::default()
        });
    }
    bench.codes()
}

#[test]
fn heat_is_a_finding_once_it_has_lasted_and_until_it_has_stayed_away() {
    let mut bench = Bench::with_gpus(&[1]);
    assert_eq!(run_for(&mut bench, 30, ThrottleReason::PowerCap), NOTHING);
    assert_eq!(run_for(&mut bench, 10, ThrottleReason::Thermal), NOTHING);
    assert_eq!(
        run_for(&mut bench, 1, ThrottleReason::Thermal),
        ["gpu-throttled"]
    );
    assert_eq!(
        run_for(&mut bench, 10, ThrottleReason::Idle),
        ["gpu-throttled"]
    );
    assert_eq!(run_for(&mut bench, 1, ThrottleReason::Idle), NOTHING);
}

#[test]
fn heat_lapses_when_the_readings_stop() {
    let mut bench = Bench::with_gpus(&[1]);
    assert_eq!(
        run_for(&mut bench, 11, ThrottleReason::Thermal),
        ["gpu-throttled"]
    );
    bench.wait(10_001, &[0]);
    assert_eq!(bench.codes(), NOTHING);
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
