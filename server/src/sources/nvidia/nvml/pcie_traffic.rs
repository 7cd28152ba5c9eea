//! How much a GPU sends and receives over PCIe.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use gputopo_proto::v1::TrafficRates;
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_PCIE_COUNT_RX_BYTES, NVML_FI_DEV_PCIE_COUNT_TX_BYTES,
};

use super::raw::Gpu;
use crate::sources::notes::Notes;
use crate::sources::units::KIBIBYTE;

/// The PCIe totals have 32 bits. Two reads this far apart see at most one wrap, on any link.
const TOTALS_WINDOW: Duration = Duration::from_millis(20);
/// No reading can exceed the rate of a PCIe 6 x16 link.
const MAX_PCIE_BYTES_PER_SECOND: f32 = 128e9;

/// NVML's own measurement takes 40 ms, but ten times that on a link that is silent. The poll of the
/// NVLinks must not wait so long.
const MEASUREMENT_WAIT: Duration = Duration::from_millis(50);
/// One measurement serves all the samples of a second.
const MEASUREMENT_INTERVAL: Duration = Duration::from_millis(900);
/// A measurement that began longer ago than this is not reported.
const MEASUREMENT_LIFETIME: Duration = Duration::from_secs(2);

/// Measures a GPU's traffic. Drivers before 555 give no totals, so NVML must measure for us. That
/// is done in another thread, which the fields here keep track of.
#[derive(Default)]
pub struct PcieTraffic {
    started_at: Option<Instant>,
    under_way: Option<Receiver<Result<TrafficRates, NvmlError>>>,
    last: Option<TrafficRates>,
}

impl PcieTraffic {
    pub fn rates(&mut self, gpu: Gpu, notes: &mut Notes) -> Option<TrafficRates> {
        match Totals::read(gpu) {
            Ok(totals) => rates_since(&totals, gpu, notes),
            Err(_) => self.rates_from_nvml(gpu, notes),
        }
    }

    fn rates_from_nvml(&mut self, gpu: Gpu, notes: &mut Notes) -> Option<TrafficRates> {
        self.await_measurement(Duration::ZERO, notes);
        let age = self.started_at.map_or(Duration::MAX, |at| at.elapsed());
        if age > MEASUREMENT_LIFETIME {
            self.last = None;
        }
        if age >= MEASUREMENT_INTERVAL && self.under_way.is_none() {
            self.start_measurement(gpu);
            self.await_measurement(MEASUREMENT_WAIT, notes);
        }
        self.last
    }

    fn start_measurement(&mut self, gpu: Gpu) {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(measure(gpu)));
        self.started_at = Some(Instant::now());
        self.under_way = Some(receiver);
    }

    /// Takes the result of the measurement that is under way, if it comes in time.
    fn await_measurement(&mut self, timeout: Duration, notes: &mut Notes) {
        if let Some(under_way) = &self.under_way
            && let Ok(outcome) = under_way.recv_timeout(timeout)
        {
            self.last = notes.call("PCIe traffic", outcome);
            self.under_way = None;
        }
    }
}

fn measure(gpu: Gpu) -> Result<TrafficRates, NvmlError> {
    let sent_kib = gpu.device().pcie_throughput(PcieUtilCounter::Send)?;
    let received_kib = gpu.device().pcie_throughput(PcieUtilCounter::Receive)?;
    Ok(TrafficRates {
        tx_bytes_per_second: sent_kib as f32 * KIBIBYTE as f32,
        rx_bytes_per_second: received_kib as f32 * KIBIBYTE as f32,
    })
}

struct Totals {
    tx_bytes: u64,
    rx_bytes: u64,
    read_at: Instant,
}

impl Totals {
    fn read(gpu: Gpu) -> Result<Self, NvmlError> {
        let [sent, received] = gpu.fields([
            NVML_FI_DEV_PCIE_COUNT_TX_BYTES,
            NVML_FI_DEV_PCIE_COUNT_RX_BYTES,
        ])?;
        Ok(Self {
            tx_bytes: sent?,
            rx_bytes: received?,
            read_at: Instant::now(),
        })
    }
}

/// Waits a moment, and sees how far the totals have risen.
fn rates_since(before: &Totals, gpu: Gpu, notes: &mut Notes) -> Option<TrafficRates> {
    thread::sleep(TOTALS_WINDOW);
    let after = notes.call("PCIe traffic", Totals::read(gpu))?;
    let window = after.read_at - before.read_at;
    Some(TrafficRates {
        tx_bytes_per_second: rate_across_wrap(before.tx_bytes, after.tx_bytes, window)?,
        rx_bytes_per_second: rate_across_wrap(before.rx_bytes, after.rx_bytes, window)?,
    })
}

/// `None` when a second wrap could hide in the window, or the total was reset.
fn rate_across_wrap(before: u64, after: u64, window: Duration) -> Option<f32> {
    let seconds = window.as_secs_f32();
    let bytes = (after as u32).wrapping_sub(before as u32);
    let rate = bytes as f32 / seconds;
    let wraps_once_at_most = seconds * MAX_PCIE_BYTES_PER_SECOND < u32::MAX as f32;
    let is_possible = rate <= MAX_PCIE_BYTES_PER_SECOND;
    (wraps_once_at_most && is_possible).then_some(rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrap_is_counted_and_a_doubtful_window_is_dropped() {
        let window = Duration::from_millis(20);
        assert_eq!(
            rate_across_wrap(u32::MAX as u64 - 999, 1000, window),
            Some(100_000.0)
        );
        assert_eq!(rate_across_wrap(1_000_000, 0, window), None);
        assert_eq!(rate_across_wrap(0, 1000, Duration::from_millis(100)), None);
    }
}
