//! The clock is paused, so every time here is exact. Patience is judged at each poll, so it runs
//! out half a second after its limit.

use std::sync::{Arc, Mutex};

use tokio::task::JoinHandle;

use super::script::Unit::{HangsAfter, Healthy, Hung, Lacking, Lost};
use super::script::{Part, Script};
use super::*;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

const RESTARTABLE: SourceKind = SourceKind::Amdgpu;
const COSTLY_TO_RESTART: SourceKind = SourceKind::Nvml;
const ONE_SHOT: SourceKind = SourceKind::Cuda;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A supervisor that has an order, and is polled as the agent would poll it.
struct Rig {
    script: Script,
    orders: watch::Sender<Option<Start>>,
    news: Arc<Mutex<Vec<News>>>,
    supervisor: JoinHandle<()>,
}

impl Rig {
    async fn run_for(time: Duration, kind: SourceKind, parts: &[Part]) -> Self {
        let script = Script::new(parts);
        let polls = watch::Sender::new(Poll::default());
        let orders = watch::Sender::new(Some(Start::default()));
        let (sender, receiver) = mpsc::channel(1);
        let news = Arc::<Mutex<Vec<News>>>::default();
        let supervisor = Supervisor::with_launcher(kind, script.clone(), polls.subscribe(), sender);
        let supervisor = tokio::spawn(supervisor.run(orders.subscribe()));
        tokio::spawn(keep_polling(polls));
        tokio::spawn(keep_news(receiver, news.clone()));
        sleep(time).await;
        Self {
            script,
            orders,
            news,
            supervisor,
        }
    }

    fn give_new_order(&self) {
        self.orders.send_replace(Some(Start::default()));
    }

    fn count_opened(&self) -> usize {
        let news = self.news.lock().unwrap();
        news.iter()
            .filter(|news| matches!(news, News::Opened(_)))
            .count()
    }

    /// For each collector that was announced as ended, its problem or else `by plan`.
    fn ends(&self) -> Vec<String> {
        let mut ends = Vec::new();
        for news in self.news.lock().unwrap().iter() {
            match news {
                News::Ended(Some(problem)) => ends.push(problem.detail.clone()),
                News::Ended(None) => ends.push("by plan".into()),
                _ => {}
            }
        }
        ends
    }
}

async fn keep_polling(polls: watch::Sender<Poll>) {
    loop {
        sleep(POLL_INTERVAL).await;
        polls.send_modify(|poll| poll.topology = true);
    }
}

async fn keep_news(mut receiver: mpsc::Receiver<(SourceKind, News)>, kept: Arc<Mutex<Vec<News>>>) {
    while let Some((_, news)) = receiver.recv().await {
        kept.lock().unwrap().push(news);
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_collector_is_left_alone() {
    let rig = Rig::run_for(seconds(600), RESTARTABLE, &[Part::Reads(&[Healthy; 2])]).await;
    assert_eq!(rig.script.running(), [0]);
    assert!(rig.ends().is_empty());
}

#[tokio::test(start_paused = true)]
async fn retries_double_up_to_five_seconds() {
    let rig = Rig::run_for(seconds(18), RESTARTABLE, &[Part::Unavailable]).await;
    assert_eq!(
        rig.script.gaps_ms(),
        [250, 500, 1000, 2000, 4000, 5000, 5000]
    );
    assert_eq!(rig.ends(), ["no driver"; 8]);
}

#[tokio::test(start_paused = true)]
async fn retries_of_a_one_shot_double_up_to_five_minutes() {
    let rig = Rig::run_for(seconds(1200), ONE_SHOT, &[Part::Unavailable]).await;
    assert_eq!(
        rig.script.gaps_ms()[9..],
        [128_000, 256_000, 300_000, 300_000]
    );
}

#[tokio::test(start_paused = true)]
async fn retries_start_again_only_after_a_collector_has_run_calmly() {
    let parts = [
        Part::Unavailable,
        Part::CrashesAfter(seconds(239)),
        Part::CrashesAfter(seconds(241)),
        Part::Reads(&[Healthy]),
    ];
    let rig = Rig::run_for(seconds(600), RESTARTABLE, &parts).await;
    assert_eq!(rig.script.gaps_ms(), [250, 239_000 + 500, 241_000 + 250]);
    assert_eq!(rig.ends()[1..], ["its collector has ended"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_new_order_ends_a_wait_and_retries_start_again() {
    let rig = Rig::run_for(seconds(2), RESTARTABLE, &[Part::Unavailable]).await;
    rig.give_new_order();
    sleep(seconds(1)).await;
    let until_the_order = 250;
    assert_eq!(
        rig.script.gaps_ms(),
        [250, 500, 1000, until_the_order, 250, 500]
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_order_replaces_a_running_collector_and_retries_start_again() {
    let parts = [
        Part::Unavailable,
        Part::Reads(&[Healthy]),
        Part::Unavailable,
    ];
    let rig = Rig::run_for(seconds(2), RESTARTABLE, &parts).await;
    rig.give_new_order();
    sleep(seconds(1)).await;
    assert_eq!(rig.script.gaps_ms(), [250, 1750, 250, 500]);
    assert_eq!(rig.ends()[1], "by plan");
}

#[tokio::test(start_paused = true)]
async fn no_collector_runs_without_an_order() {
    let rig = Rig::run_for(seconds(1), RESTARTABLE, &[Part::Reads(&[Healthy])]).await;
    rig.orders.send_replace(None);
    sleep(seconds(60)).await;
    assert!(rig.script.running().is_empty());
    assert_eq!(rig.ends(), ["by plan"]);
}

#[tokio::test(start_paused = true)]
async fn the_supervisor_ends_with_its_orders() {
    let rig = Rig::run_for(seconds(1), RESTARTABLE, &[Part::Reads(&[Healthy])]).await;
    drop(rig.orders);
    // Yielding, unlike sleeping, would also return beside a supervisor that spins.
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    assert!(rig.supervisor.is_finished());
    assert!(rig.script.running().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_outdated_collector_is_replaced_without_backing_off() {
    let rig = Rig::run_for(seconds(4), RESTARTABLE, &[Part::OutdatedAfter(seconds(1))]).await;
    assert_eq!(rig.script.gaps_ms(), [1250; 3]);
    assert_eq!(rig.ends(), ["by plan"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_collector_has_a_minute_to_open() {
    let rig = Rig::run_for(seconds(61), RESTARTABLE, &[Part::NeverOpens]).await;
    assert_eq!(rig.script.gaps_ms(), [60_250]);
    assert_eq!(rig.ends(), ["it did not open in 60s"]);
}

#[tokio::test(start_paused = true)]
async fn a_collector_that_takes_no_polls_does_not_stop_its_supervisor() {
    let rig = Rig::run_for(seconds(6), RESTARTABLE, &[Part::Stopped]).await;
    assert_eq!(rig.script.gaps_ms(), [500 + 5000 + 250]);
}

#[tokio::test(start_paused = true)]
async fn patience_doubles_up_to_two_minutes() {
    let expected = [5500, 10_500, 20_500, 40_500, 80_500, 120_500, 120_500];
    for kind in [RESTARTABLE, COSTLY_TO_RESTART] {
        for units in [&[Healthy, Hung], &[Healthy, Lost]] {
            let rig = Rig::run_for(seconds(400), kind, &[Part::Reads(units)]).await;
            assert_eq!(rig.script.gaps_ms(), expected, "{kind:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn patience_starts_again_after_calm() {
    const CALM_THEN_HUNG: Part = Part::Reads(&[HangsAfter(seconds(300))]);
    let parts = [
        Part::Reads(&[Hung]),
        CALM_THEN_HUNG,
        Part::Reads(&[Healthy]),
    ];
    let rig = Rig::run_for(seconds(400), RESTARTABLE, &parts).await;
    assert_eq!(rig.script.gaps_ms(), [5500, 300_000 + 5500]);
}

#[tokio::test(start_paused = true)]
async fn no_fresh_collector_is_tried_while_a_thread_is_stuck_in_the_kernel() {
    let parts = [Part::StuckInKernelFor(seconds(45)), Part::Reads(&[Healthy])];
    for kind in [RESTARTABLE, COSTLY_TO_RESTART] {
        let rig = Rig::run_for(seconds(60), kind, &parts).await;
        assert_eq!(rig.script.gaps_ms(), [45_000], "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_one_shot_runs_again_only_for_a_new_order() {
    let parts = [Part::Reads(&[Healthy, Lacking(Cause::NotSupported)])];
    let rig = Rig::run_for(seconds(600), ONE_SHOT, &parts).await;
    assert_eq!(rig.ends(), ["by plan"]);

    rig.give_new_order();
    sleep(seconds(600)).await;
    assert_eq!(rig.script.gaps_ms(), [600_000]);
    assert!(rig.script.running().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_incomplete_one_shot_is_tried_again_until_it_finishes() {
    let incomplete = Part::Reads(&[Lacking(Cause::Failed), Healthy]);
    let parts = [incomplete, incomplete, Part::Reads(&[Healthy; 2])];
    let rig = Rig::run_for(seconds(600), ONE_SHOT, &parts).await;
    assert_eq!(rig.script.gaps_ms(), [250, 500]);
    assert_eq!(rig.ends(), ["by plan"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_does_no_better_is_ended() {
    for successor in [
        Part::Unavailable,
        Part::Reads(&[Healthy, Lost]),
        Part::Reads(&[Healthy, Hung]),
        Part::Reads(&[Lost]),
    ] {
        let parts = [Part::Reads(&[Healthy, Lost]), successor];
        let rig = Rig::run_for(seconds(10), COSTLY_TO_RESTART, &parts).await;
        assert_eq!(rig.script.gaps_ms(), [5500]);
        assert_eq!(rig.script.running(), [0]);
        assert_eq!(rig.count_opened(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_takes_over_when_the_gpu_is_back_or_let_go() {
    for successor in [Part::Reads(&[Healthy; 2]), Part::Reads(&[Healthy])] {
        let parts = [Part::Reads(&[Healthy, Lost]), successor];
        let rig = Rig::run_for(seconds(60), COSTLY_TO_RESTART, &parts).await;
        assert_eq!(rig.script.running(), [1]);
        assert_eq!(rig.count_opened(), 2);
        assert!(rig.ends().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_costly_collector_without_a_healthy_unit_is_simply_restarted() {
    let rig = Rig::run_for(seconds(10), COSTLY_TO_RESTART, &[Part::Reads(&[Lost; 2])]).await;
    assert_eq!(rig.script.running(), [1]);
    assert_eq!(rig.ends(), ["by plan"]);
}
