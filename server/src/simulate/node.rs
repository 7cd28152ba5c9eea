//! One simulated agent: it polls its machine, and publishes what its state makes of that.

use std::sync::Arc;

use gputopo_proto::v1::{DeviceTelemetry, Origin};
use gputopo_shared::health::Expectations;
use tracing::Dispatch;

use super::collectors::Collectors;
use super::faults::UPTIME_AT_START_MS;
use super::machine::Symptoms;
use super::scenario::Scenario;
use super::telemetry;
use crate::hub::{Clock, Hub, moment_at};
use crate::memory::Memory;
use crate::memory::machine::Machine;
use crate::memory::record::Record;

/// Some findings follow their fault by seconds, so polls are as frequent as a real agent's for this
/// long after a fault has struck or healed. Otherwise they are rare, to keep a large fleet cheap.
const EVENTFUL_MS: u64 = 12_000;
const EVENTFUL_POLL_MS: u64 = 500;
const QUIET_POLL_MS: u64 = 5000;
const IDLE_SAMPLE_MS: u64 = 1000;

struct Agent {
    scenario: Arc<Scenario>,
    collectors: Collectors,
    memory: Memory,
    hub: Arc<Hub>,
}

pub fn start(scenario: Arc<Scenario>, clock: Clock) -> Arc<Hub> {
    let hub = Hub::new(scenario.name.clone(), Origin::Simulated, clock);
    hub.publish_fabric_counters(scenario.preset.fabric_counters());
    tokio::spawn(sample_on_demand(hub.clone(), scenario.clone()));

    let first_sight = scenario.machine_at(0);
    let mut agent = Agent {
        collectors: Collectors::new(&first_sight),
        memory: Memory::new(Record::default(), Machine::default()),
        scenario,
        hub: hub.clone(),
    };
    without_log(|| agent.collectors.report(first_sight, 0));
    if agent.scenario.has_faults() {
        agent.relive_the_past();
        agent.publish(UPTIME_AT_START_MS);
    } else {
        agent.publish(0);
    }
    // A node at rest drops its state, which is much larger than what it serves.
    if !agent.scenario.is_at_rest() {
        tokio::spawn(agent.run());
    }
    hub
}

/// Each of ten thousand nodes would otherwise log that its sources have opened.
fn without_log(work: impl FnOnce()) {
    tracing::dispatcher::with_default(&Dispatch::none(), work);
}

impl Agent {
    fn poll(&mut self, now_ms: u64) {
        let machine = self.scenario.machine_at(now_ms);
        without_log(|| self.collectors.report(machine, now_ms));
    }

    /// The memory sees what the poll shows, but nobody is served it.
    fn poll_in_the_past(&mut self, now_ms: u64) {
        self.poll(now_ms);
        let assembly = self
            .memory
            .observe(&mut self.collectors.state, moment_at(now_ms));
        self.hub.publish_events(assembly.events, &mut self.memory);
    }

    fn relive_the_past(&mut self) {
        for moment_ms in self.scenario.turning_points_ms() {
            if (1..UPTIME_AT_START_MS).contains(&moment_ms) {
                // A GPU that stops answering was last heard just before.
                self.poll_in_the_past(moment_ms - 1);
                self.poll_in_the_past(moment_ms);
            }
        }
        self.poll_in_the_past(UPTIME_AT_START_MS - 1);
        self.poll(UPTIME_AT_START_MS);
    }

    fn publish(&mut self, now_ms: u64) {
        let state = &mut self.collectors.state;
        let mut assembly = self.memory.observe(state, moment_at(now_ms));
        self.memory
            .judge(&mut assembly, &Expectations::default(), moment_at(now_ms));
        // The GPUs that answer are as good as read just now, however rarely they are polled.
        self.hub
            .set_oldest_reading(state.oldest_reading_ms().filter(|_| assembly.is_stale));
        self.hub.publish_host_counters(state.host_counters());
        self.hub.publish(assembly, &mut self.memory);
    }

    async fn run(mut self) {
        let turning_points_ms = self.scenario.turning_points_ms();
        let mut now_ms = UPTIME_AT_START_MS;
        loop {
            now_ms = next_poll_ms(&turning_points_ms, now_ms);
            tokio::time::sleep_until(self.hub.clock.instant_at(now_ms)).await;
            self.poll(now_ms);
            self.publish(now_ms);
        }
    }
}

fn next_poll_ms(turning_points_ms: &[u64], now_ms: u64) -> u64 {
    let is_eventful = turning_points_ms
        .iter()
        .any(|moment_ms| moment_ms.abs_diff(now_ms) < EVENTFUL_MS);
    let pause_ms = if is_eventful {
        EVENTFUL_POLL_MS
    } else {
        QUIET_POLL_MS
    };
    let upcoming = turning_points_ms
        .iter()
        .filter(|moment_ms| **moment_ms > now_ms);
    upcoming.copied().fold(now_ms + pause_ms, u64::min)
}

/// A node does no work for telemetry while nobody is subscribed.
async fn sample_on_demand(hub: Arc<Hub>, scenario: Arc<Scenario>) {
    loop {
        while hub.pace.is_idle() {
            hub.pace.changed().await;
        }
        // It is boxed, so that an idle node holds none of its state.
        Box::pin(serve_subscribers(&hub, &scenario)).await;
        // The next subscriber must wait for a new sample, and not get this old one.
        hub.sample.send_replace(Arc::default());
    }
}

async fn serve_subscribers(hub: &Hub, scenario: &Scenario) {
    while !hub.pace.is_idle() {
        let at_ms = hub.clock.uptime_ms();
        hub.publish_sample(at_ms, sample(hub, scenario, at_ms));
        // A new subscriber may want the next sample sooner.
        loop {
            let due = hub
                .clock
                .instant_at(hub.pace.next_due_ms(at_ms, IDLE_SAMPLE_MS));
            if tokio::time::timeout_at(due, hub.pace.changed())
                .await
                .is_err()
            {
                break;
            }
        }
    }
}

fn sample(hub: &Hub, scenario: &Scenario, at_ms: u64) -> Vec<DeviceTelemetry> {
    let machine = scenario.has_faults().then(|| scenario.machine_at(at_ms));
    let mut all = Vec::new();
    for device in &hub.topology().node().devices {
        let mut gpus = machine.iter().flat_map(|machine| &machine.gpus);
        let own = gpus.find(|gpu| gpu.device.pci_address == device.pci_address);
        let symptoms = own.map_or(Symptoms::default(), |gpu| gpu.symptoms);
        all.push(telemetry::readings(
            device,
            scenario.preset,
            symptoms,
            at_ms,
        ));
    }
    all
}
