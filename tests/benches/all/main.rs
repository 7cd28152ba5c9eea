//! Times every interface, beside the floor of the stack in the same run.
//!
//! `cargo bench -p gputopo-tests -- [rpc] [streams] [driver] [fleet] [commands] [library] [aggregator] [groups] [place] [quality] [soak]`
//! runs the sections named; with none, all but `soak`. Figures are printed beside their targets, and
//! never fail the run.

mod aggregator;
mod commands;
mod driver;
mod faults;
mod fleet;
mod floor;
mod groups;
mod library;
mod measure;
mod place;
mod quality;
mod rpc;
mod streams;

/// A mix of models with faults, of about this many nodes, as arguments for `Fleet::start`.
fn mixed_fleet(nodes: usize) -> String {
    if nodes < 20 {
        return format!("hgx-h100={nodes}");
    }
    let shares = [
        ("hgx-h100", 8),
        ("hgx-b200", 3),
        ("gb200-nvl72", 4),
        ("mi300x", 2),
        ("dgx1-v100", 1),
        ("pcie-l40s", 1),
        ("ualoe-pod", 1),
    ];
    let fault = |number: usize| {
        format!(
            "hgx-h100-{}:{}:{}",
            1 + 37 * number,
            ["nvlink-down", "gpu-lost", "pcie-width"][number % 3],
            number % 8
        )
    };
    let faults: Vec<String> = (0..=nodes / 100).map(fault).collect();
    format!(
        "{} --fault {}",
        shares
            .map(|(preset, share)| format!("{preset}={}", nodes * share / 20))
            .join(","),
        faults.join(",")
    )
}

fn main() {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    rustix::process::setrlimit(rustix::process::Resource::Nofile, {
        let maximum = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        rustix::process::Rlimit {
            current: maximum,
            maximum,
        }
    })
    .unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let wants = |section: &str| {
        let is_wanted = arguments.iter().any(|argument| argument == section)
            || (arguments.is_empty() && section != "soak");
        if is_wanted {
            println!("\n## {section}");
        }
        is_wanted
    };
    runtime.block_on(async {
        match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["measure", program, ref rest @ ..] => {
                return measure::print_cost(std::process::Command::new(program).args(rest));
            }
            ["bare-server", address] => return floor::serve_empty_replies(address).await,
            ["bare-client", nodes_file, ref certificates @ ..] => {
                return floor::connect_and_call(nodes_file, certificates.first().copied()).await;
            }
            _ => {}
        }
        if wants("rpc") {
            rpc::run().await;
        }
        if wants("streams") {
            streams::run().await;
        }
        if wants("faults") {
            faults::run();
        }
        if wants("driver") {
            driver::run();
        }
        if wants("fleet") {
            fleet::run();
        }
        if wants("commands") {
            commands::run();
        }
        if wants("groups") {
            groups::run();
        }
        if wants("library") {
            library::run().await;
        }
        if wants("aggregator") {
            aggregator::run().await;
        }
        if wants("place") {
            place::run().await;
        }
        if wants("quality") {
            quality::run().await;
        }
        if wants("soak") {
            streams::soak().await;
        }
    });
}
