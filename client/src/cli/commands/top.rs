//! `topoctl top`: a live view that drills down from the cluster to a node, a GPU and its links.

mod draw;
mod pages;

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event as Input, KeyCode, KeyEventKind, KeyModifiers};
use tokio::sync::mpsc;

use super::prelude::*;
use crate::analysis::check;
use crate::discovery::hosts::Target;
use crate::discovery::members::Members;
use crate::transport::streams::{NodeStream, Update};
use crate::view::live::LiveCluster;

const REDRAW: Duration = Duration::from_millis(500);

/// What is known of the cluster.
#[derive(Default)]
struct Data {
    view: Arc<Cluster>,
    report: check::Report,
    /// By address. A node whose stream has failed has none.
    readings: HashMap<String, Vec<DeviceTelemetry>>,
    /// Those of the open node, with its links.
    details: Vec<DeviceTelemetry>,
}

/// Where the user is.
#[derive(Default)]
struct Place {
    node: Option<String>,
    gpu: Option<usize>,
    /// The selected row of the cluster, node and GPU pages.
    rows: [usize; 3],
    /// The selected node, so that the selection follows it when the order changes.
    selected_node: Option<String>,
}

impl Place {
    fn depth(&self) -> usize {
        usize::from(self.node.is_some()) + usize::from(self.gpu.is_some())
    }
}

pub async fn run(context: &mut Context) -> Result<u8> {
    let (members, _) = context.members()?;
    ensure!(
        std::io::stdout().is_terminal(),
        "`top` needs a terminal; `topoctl telemetry` and `topoctl watch` write to a pipe"
    );
    let termination = gputopo_shared::runtime::listener::termination()?;
    let mut terminal = ratatui::try_init()?;
    let outcome = tokio::select! {
        outcome = interact(context, members, &mut terminal) => outcome,
        () = termination => Ok(()),
    };
    ratatui::restore();
    outcome.map(|()| exit::FINE)
}

async fn interact(
    context: &Context,
    members: Members,
    terminal: &mut DefaultTerminal,
) -> Result<()> {
    let live = LiveCluster::start(&context.client, members.clone())?;
    // Links are most of a sample, and only the open node shows them.
    let groups = [
        MetricGroup::Utilization,
        MetricGroup::Memory,
        MetricGroup::Power,
        MetricGroup::Temperature,
    ]
    .map(i32::from)
    .into();
    let mut samples = context.client.telemetry(
        members,
        StreamTelemetryRequest {
            groups,
            ..Default::default()
        },
    )?;
    let mut details: Option<NodeStream<StreamTelemetryResponse>> = None;
    let (keys, mut inputs) = mpsc::channel(64);
    std::thread::spawn(
        move || while event::read().is_ok_and(|input| keys.blocking_send(input).is_ok()) {},
    );

    let (mut data, mut place, mut redraw) = (
        Data::default(),
        Place::default(),
        tokio::time::interval(REDRAW),
    );
    redraw.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let readings = |update| {
        if let Update::Message { message, .. } = update {
            (message as StreamTelemetryResponse).devices
        } else {
            Vec::new()
        }
    };
    loop {
        // Keys come first, however many samples are waiting.
        let input = tokio::select! {
            biased;
            input = inputs.recv() => Some(input.context("the terminal is gone")?),
            _ = redraw.tick() => None,
            Some((_, update)) = async { details.as_mut()?.next().await } => {
                data.details = readings(update);
                None
            }
            Some((target, update)) = samples.next() => {
                data.readings.insert(target.address.to_string(), readings(update));
                continue;
            }
        };
        let view = live.view();
        if !Arc::ptr_eq(&view, &data.view) {
            (data.report, data.view) = (check::run(&view, &check::Options::default()), view);
        }
        let mut page = pages::current(&data, &mut place);
        if let Some(Input::Key(key)) = input
            .filter(|input| matches!(input, Input::Key(key) if key.kind != KeyEventKind::Release))
        {
            if key.code == KeyCode::Char('q')
                || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
            {
                return Ok(());
            }
            let node_before = place.node.clone();
            navigate(
                &mut place,
                key.code,
                &page,
                usize::from(terminal.size()?.height / 2),
            );
            if place.node != node_before {
                let address = place
                    .node
                    .as_ref()
                    .and_then(|name| data.view.get(name)?.address().parse().ok());
                details = address
                    .map(|address| {
                        context.client.telemetry(
                            vec![Target {
                                name: None,
                                address,
                            }]
                            .into(),
                            Default::default(),
                        )
                    })
                    .transpose()?;
                data.details.clear();
            }
            page = pages::current(&data, &mut place);
        }
        terminal.draw(|frame| draw::page(frame, &page, place.rows[place.depth()]))?;
    }
}

fn navigate(place: &mut Place, key: KeyCode, page: &pages::Page, page_rows: usize) {
    let depth = place.depth();
    let (row, last) = (place.rows[depth], page.rows.len().saturating_sub(1));
    place.rows[depth] = last.min(match key {
        KeyCode::Down | KeyCode::Char('j') => row + 1,
        KeyCode::Up | KeyCode::Char('k') => row.saturating_sub(1),
        KeyCode::PageDown => row + page_rows,
        KeyCode::PageUp => row.saturating_sub(page_rows),
        KeyCode::Home | KeyCode::Char('g') => 0,
        KeyCode::End | KeyCode::Char('G') => last,
        _ => row,
    });
    if depth == 0 {
        place.selected_node = page.node_names.get(place.rows[0]).cloned();
    }
    match (key, depth) {
        (KeyCode::Enter | KeyCode::Right | KeyCode::Char('l'), 0) => {
            (place.node, place.rows[1]) = (place.selected_node.clone(), 0)
        }
        (KeyCode::Enter | KeyCode::Right | KeyCode::Char('l'), 1) if !page.rows.is_empty() => {
            (place.gpu, place.rows[2]) = (Some(row), 0)
        }
        (KeyCode::Esc | KeyCode::Left | KeyCode::Backspace | KeyCode::Char('h'), 2) => {
            place.gpu = None
        }
        (KeyCode::Esc | KeyCode::Left | KeyCode::Backspace | KeyCode::Char('h'), _) => {
            place.node = None
        }
        _ => {}
    }
}
