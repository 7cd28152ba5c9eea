//! The manual is true: its commands run, print what it shows, and its lists are complete.

use std::path::{Path, PathBuf};
use std::process::Command;

use gputopo_client::check::Code;
use gputopo_tests::{Fleet, binary, run, topoctl};

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap()
}

/// A `$` line of a `console` block, and the lines shown under it.
struct Example<'a> {
    command: &'a str,
    shown: Vec<&'a str>,
}

fn transcript(page: &str) -> Vec<Example<'_>> {
    let mut examples = Vec::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.split("```").next().unwrap().lines() {
            match line.strip_prefix("$ ") {
                Some(command) => examples.push(Example {
                    command,
                    shown: Vec::new(),
                }),
                None => examples.last_mut().unwrap().shown.push(line),
            }
        }
    }
    examples
}

/// The simulated cluster has faults, so `check` fails. One example shows a refusal.
fn expected_status(command: &str) -> i32 {
    let fails =
        command.starts_with("topoctl check") || command.starts_with("topoctl place --gpus 80");
    i32::from(fails)
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The first of the lines' pieces that `printed` lacks, or has out of order. A `…` stands for what is
/// left out, or differs from run to run.
fn first_missing(printed: &str, shown: &[&str]) -> Option<String> {
    let mut rest = printed;
    for piece in shown.iter().flat_map(|line| line.split('…')).map(squeezed) {
        match rest.split_once(&piece) {
            Some((_, after)) => rest = after,
            None => return Some(piece),
        }
    }
    None
}

#[test]
fn every_command_shown_runs_and_prints_what_is_shown() {
    let readme = page("README.md");
    let simulate = transcript(&readme)[0].command;
    let fleet = Fleet::start(
        simulate
            .strip_prefix("topod simulate --fleet ")
            .unwrap()
            .strip_suffix(" --nodes-file nodes.txt &")
            .unwrap(),
    );
    std::os::unix::fs::symlink(binary("topoctl-under-test"), fleet.path("topoctl")).unwrap();
    let path = std::env::join_paths([
        fleet.path(""),
        PathBuf::from("/usr/bin"),
        PathBuf::from("/bin"),
    ])
    .unwrap();

    for name in [
        "README.md",
        "docs/cli.md",
        "docs/checks.md",
        "docs/memory.md",
        "docs/expectations.md",
        "docs/placement.md",
        "docs/export.md",
    ] {
        let text = page(name);
        for Example { command, shown } in transcript(&text) {
            if command == simulate {
                continue;
            }
            let output = run(Command::new("sh")
                .args(["-c", command])
                .current_dir(fleet.path(""))
                .env("PATH", &path)
                .env("TOPOCTL_NODES", "@nodes.txt"));
            let printed = squeezed(&format!("{} {}", output.stdout, output.stderr));
            assert_eq!(
                output.code,
                expected_status(command),
                "{name}: {command}: {output:?}"
            );
            assert_eq!(
                first_missing(&printed, &shown),
                None,
                "{name}: {command}: {output:?}"
            );
        }
    }
}

#[test]
fn every_finding_and_command_is_in_the_manual() {
    let checks = page("docs/checks.md");
    let cli = page("docs/cli.md");
    for code in Code::ALL {
        assert!(
            checks.contains(&format!("| `{}` |", code.name())),
            "{code:?}"
        );
    }
    let help = topoctl("--help").stdout;
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names: Vec<&str> = commands
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(
        names.len() > 20 && names.iter().all(|name| cli.contains(&format!("| `{name}"))),
        "{names:?}"
    );
}
