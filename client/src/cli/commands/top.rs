//! `topoctl top`: a live view that drills down from the cluster to a node, a GPU and its links.

mod cluster_page;
mod data;
mod draw;
mod navigation;
mod node_pages;
mod page;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures_util::StreamExt;
use gputopo_proto::v1::{
    DeviceTelemetry, MetricGroup, StreamTelemetryRequest, StreamTelemetryResponse,
};
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::runtime::listener::termination;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event as Input, KeyEvent, KeyEventKind};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use crate::cli::agents::Agents;
use crate::cli::context::Context;
use crate::transport::streams::{NodeStream, Update};
use crate::view::entry::Entry;
use crate::view::live::LiveCluster;
use data::Data;
use navigation::{Action, Cursor};
use page::Page;

const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const MAX_WAITING_INPUTS: usize = 64;

/// Links are most of a sample, and only the open node shows them.
const GROUPS_OF_ALL_NODES: [MetricGroup; 4] = [
    MetricGroup::Utilization,
    MetricGroup::Memory,
    MetricGroup::Power,
    MetricGroup::Temperature,
];

type Samples = NodeStream<StreamTelemetryResponse>;

pub async fn run(context: &mut Context) -> Result<u8> {
    let agents = context.agents().await?;
    ensure!(
        io::stdout().is_terminal(),
        "`top` needs a terminal; `topoctl telemetry` and `topoctl watch` write to a pipe"
    );
    let termination = termination()?;
    let mut terminal = ratatui::try_init()?;
    let outcome = tokio::select! {
        outcome = interact(context, agents, &mut terminal) => outcome,
        () = termination => Ok(()),
    };
    ratatui::restore();
    outcome.map(|()| exit::FINE)
}

async fn interact(context: &Context, agents: Agents, terminal: &mut DefaultTerminal) -> Result<()> {
    let live = LiveCluster::follow(context.watch(agents.clone())?);
    let request = StreamTelemetryRequest {
        groups: GROUPS_OF_ALL_NODES.map(i32::from).into(),
        ..StreamTelemetryRequest::default()
    };
    let mut samples = context.telemetry(agents, request)?;
    let mut open_node_samples: Option<Samples> = None;
    let mut inputs = read_inputs();
    let mut redraw = interval(REDRAW_INTERVAL);
    redraw.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut data = Data::default();
    let mut cursor = Cursor::default();
    loop {
        // Keys come first, however many samples are waiting.
        let key = tokio::select! {
            biased;
            input = inputs.recv() => pressed_key(input.context("the terminal is gone")?),
            _ = redraw.tick() => None,
            Some((_, update)) = async { open_node_samples.as_mut()?.next().await } => {
                data.open_node_readings = readings_in(update);
                None
            }
            Some((target, update)) = samples.next() => {
                data.readings.insert(target.address.to_string(), readings_in(update));
                continue;
            }
        };
        data.set_view(live.view());
        let mut page = current_page(&data, &mut cursor);
        match key.and_then(Action::of) {
            None => {}
            Some(Action::Quit) => return Ok(()),
            Some(action) => {
                let node_before = cursor.open_node.clone();
                cursor.act(action, &page, usize::from(terminal.size()?.height / 2));
                if cursor.open_node != node_before {
                    open_node_samples = follow_open_node(context, &data, &cursor)?;
                    data.open_node_readings.clear();
                }
                page = current_page(&data, &mut cursor);
            }
        }
        terminal.draw(|frame| draw::page(frame, &page, cursor.row()))?;
    }
}

/// Reading the terminal blocks, so it gets a thread of its own.
fn read_inputs() -> mpsc::Receiver<Input> {
    let (sender, receiver) = mpsc::channel(MAX_WAITING_INPUTS);
    std::thread::spawn(move || {
        while let Ok(input) = event::read() {
            if sender.blocking_send(input).is_err() {
                break;
            }
        }
    });
    receiver
}

fn pressed_key(input: Input) -> Option<KeyEvent> {
    match input {
        Input::Key(key) if key.kind != KeyEventKind::Release => Some(key),
        _ => None,
    }
}

/// A node whose stream has failed has no readings.
fn readings_in(update: Update<StreamTelemetryResponse>) -> Vec<DeviceTelemetry> {
    match update {
        Update::Message { message, .. } => message.devices,
        Update::Joined | Update::Failed(_) | Update::Left => Vec::new(),
    }
}

/// Every reading of the open node, links included. `None` when no node is open.
fn follow_open_node(context: &Context, data: &Data, cursor: &Cursor) -> Result<Option<Samples>> {
    let name = cursor.open_node.as_deref();
    let entry = name.and_then(|name| data.assessment.cluster().get(name));
    let Some(target) = entry.and_then(Entry::target) else {
        return Ok(None);
    };
    let request = StreamTelemetryRequest::default();
    Ok(Some(
        context.telemetry(Agents::only(vec![target]), request)?,
    ))
}

fn current_page(data: &Data, cursor: &mut Cursor) -> Page {
    if let Some(name) = &cursor.open_node {
        return node_pages::page(data, name, cursor.open_gpu);
    }
    let page = cluster_page::page(data);
    cursor.follow_selected_node(&page);
    page
}
