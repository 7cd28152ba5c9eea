//! How long errors stand, and how two sources' reports of one are joined.

use gputopo_proto::v1::{Cause, Device, DeviceStatus, DeviceTelemetry, EccCounters, EventKind};

use super::bench::{Bench, NOTHING, UNIX_AT_START_MS, failure, gpu};
use crate::sources::protocol::Report;

const DAY_MS: u64 = 24 * 3600 * 1000;
const HARMLESS_149: &str =
    "NVRM: Xid (PCI:0000:01:00): 149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 01 (0x1)";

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
    let mut events = bench.judged().events.into_iter();
    let cleared = events
        .find(|event| event.kind() == EventKind::FindingCleared)
        .unwrap();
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

    bench.describe(
        0,
        Device {
            uuid: "GPU-new".into(),
            ..gpu(1)
        },
    );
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

#[test]
fn time_ends_a_warning_and_never_a_failure() {
    let mut bench = Bench::with_gpus(&[1]);
    bench.xid(1, 119);
    bench.xid(1, 109);
    assert_eq!(bench.verdict(), ["fail xid", "warn xid"]);
    bench.wait(DAY_MS, &[0]);
    assert_eq!(bench.verdict(), ["fail xid", "warn xid"]);
    bench.wait(100 * DAY_MS, &[0]);
    assert_eq!(bench.verdict(), ["fail xid"]);
}

fn count_xids(bench: &mut Bench) -> u64 {
    let errors = bench.judged().node.devices.remove(0).lasting_errors;
    errors.iter().map(|error| error.count).sum()
}

#[test]
fn an_xid_counts_once_whichever_source_is_first() {
    let line = "NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.";
    let mut bench = Bench::with_gpus(&[1]);
    bench.log(&[line]);
    bench.xid(1, 79);
    bench.xid(1, 79);
    assert_eq!(count_xids(&mut bench), 1);

    bench.wait(60_000, &[0]);
    bench.judged();
    bench.xid(1, 79);
    assert_eq!(count_xids(&mut bench), 2);
    bench.wait(2000, &[0]);
    bench.log(&[line]);
    assert_eq!(count_xids(&mut bench), 2);
}

#[test]
fn a_report_without_its_sub_code_waits_for_the_log_but_not_for_long() {
    let mut bench = Bench::with_gpus(&[1, 2]);
    bench.log(&[]);
    bench.xid(1, 149);
    bench.xid(2, 149);
    assert_eq!(bench.verdict(), NOTHING);
    bench.wait(500, &[0, 1]);
    bench.log(&[HARMLESS_149]);
    assert_eq!(bench.verdict(), ["warn xid"]);
    bench.wait(500, &[0, 1]);
    assert_eq!(bench.news(), ["finding-raised xid [1]"]);
    assert_eq!(bench.verdict(), ["fail xid", "warn xid"]);
}

#[test]
fn a_line_waits_until_the_driver_has_listed_its_gpu() {
    let mut bench = Bench::with_bus(&[]);
    let node = bench.judged().node;
    bench
        .state
        .order_for(crate::sources::SourceKind::Nvml, &node, 0);
    bench.log(&["NVRM: Xid (PCI:0000:01:00): 119, Timeout"]);
    assert_eq!(bench.verdict(), ["unknown stale"]);
    bench.list(&[1]);
    assert_eq!(bench.verdict(), ["fail xid"]);
}

fn count_corrected_errors(bench: &mut Bench, count: u64) {
    bench.wait(1000, &[]);
    let ecc = EccCounters {
        corrected: Some(count),
        uncorrected: Some(0),
    };
    bench.report(Report {
        telemetry: Some(DeviceTelemetry {
            ecc: Some(ecc),
            ..DeviceTelemetry::default()
        }),
        ..Report::default()
    });
    bench.judged();
}

#[test]
fn an_error_from_before_a_reset_only_warns_though_the_log_is_read_after_the_counters() {
    const FATAL: &str = "NVRM: Xid (PCI:0000:01:00): 119, pid=7, name=train, Timeout";
    let mut bench = Bench::with_gpus(&[1]);
    count_corrected_errors(&mut bench, 5);
    count_corrected_errors(&mut bench, 0);
    bench.log_from_the_past(60_000, &[FATAL]);
    assert_eq!(bench.verdict(), ["warn xid"]);

    count_corrected_errors(&mut bench, 0);
    bench.log_from_the_past(10, &[FATAL]);
    assert!(bench.verdict().contains(&"fail xid".into()));
}
