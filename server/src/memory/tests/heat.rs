//! Clocks that heat holds down.

use gputopo_proto::v1::{Clocks, DeviceTelemetry, Throttle, ThrottleReason, Utilization};

use super::bench::{Bench, NOTHING};
use crate::sources::protocol::Report;

#[derive(Clone, Copy)]
struct Running {
    reason: ThrottleReason,
    load_percent: u32,
    clock_mhz: u32,
}

const CAPPED: Running = Running {
    reason: ThrottleReason::PowerCap,
    load_percent: 99,
    clock_mhz: 1800,
};
const IDLE: Running = Running {
    reason: ThrottleReason::Idle,
    load_percent: 0,
    clock_mhz: 345,
};
const WARM: Running = Running {
    reason: ThrottleReason::Thermal,
    clock_mhz: 1500,
    ..CAPPED
};
const HOT: Running = Running {
    clock_mhz: 345,
    ..WARM
};

fn run_for(bench: &mut Bench, seconds: u32, running: Running) -> Vec<String> {
    for _ in 0..seconds {
        bench.wait(1000, &[]);
        let readings = DeviceTelemetry {
            throttle: Some(Throttle {
                reasons: vec![running.reason.into()],
            }),
            utilization: Some(Utilization {
                gpu_percent: Some(running.load_percent),
                memory_percent: None,
            }),
            clocks: Some(Clocks {
                compute_mhz: Some(running.clock_mhz),
                memory_mhz: None,
            }),
            ..DeviceTelemetry::default()
        };
        bench.report(Report {
            telemetry: Some(readings),
            ..Report::default()
        });
        bench.judged();
    }
    bench.verdict()
}

#[test]
fn heat_is_a_finding_once_it_has_lasted_and_until_it_has_stayed_away() {
    let mut bench = Bench::with_gpus(&[1]);
    assert_eq!(run_for(&mut bench, 30, CAPPED), NOTHING);
    assert_eq!(run_for(&mut bench, 10, WARM), NOTHING);
    assert_eq!(run_for(&mut bench, 1, WARM), ["warn gpu-throttled"]);
    assert_eq!(run_for(&mut bench, 10, IDLE), ["warn gpu-throttled"]);
    assert_eq!(run_for(&mut bench, 1, IDLE), NOTHING);
}

#[test]
fn heat_that_lets_up_for_a_moment_still_counts() {
    let mut bench = Bench::with_gpus(&[1]);
    for _ in 0..4 {
        run_for(&mut bench, 4, WARM);
        run_for(&mut bench, 1, CAPPED);
    }
    assert_eq!(bench.verdict(), ["warn gpu-throttled"]);
}

#[test]
fn only_load_shows_that_severe_heat_is_over() {
    let mut bench = Bench::with_gpus(&[1]);
    run_for(&mut bench, 20, CAPPED);
    assert_eq!(run_for(&mut bench, 11, HOT), ["fail gpu-throttled"]);
    assert_eq!(run_for(&mut bench, 600, IDLE), ["warn gpu-throttled"]);
    assert_eq!(run_for(&mut bench, 11, CAPPED), NOTHING);
}

#[test]
fn when_the_readings_stop_a_warning_lapses_and_a_failure_stands() {
    for (running, expected) in [(WARM, &[][..]), (HOT, &["fail gpu-throttled"])] {
        let mut bench = Bench::with_gpus(&[1]);
        run_for(&mut bench, 1, CAPPED);
        assert_eq!(run_for(&mut bench, 11, running).len(), 1);
        bench.wait(10_001, &[0]);
        let verdict = bench.verdict();
        assert_eq!(verdict[..verdict.len().min(1)], *expected);
    }
}
