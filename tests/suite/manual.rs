//! The manual is true: its commands run, print what it shows, and its lists are complete.

use std::path::{Path, PathBuf};
use std::process::Command;

use gputopo_client::check::Code;
use gputopo_tests::{Fleet, binary, run, topoctl};

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap()
}

/// Each `$` line of the `console` blocks, and the lines shown under it.
fn transcript(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut commands: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in page
        .split("```console\n")
        .skip(1)
        .flat_map(|block| block.split("```").next().unwrap().lines())
    {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command, Vec::new())),
            None => commands.last_mut().unwrap().1.push(line),
        }
    }
    commands
}

#[test]
fn every_command_shown_runs_and_prints_what_is_shown() {
    let readme = page("README.md");
    let simulate = transcript(&readme)[0].0;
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
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");

    for name in [
        "README.md",
        "docs/cli.md",
        "docs/checks.md",
        "docs/placement.md",
        "docs/export.md",
    ] {
        let text = page(name);
        for (command, shown) in transcript(&text)
            .into_iter()
            .filter(|(command, _)| *command != simulate)
        {
            let output = run(Command::new("sh")
                .args(["-c", command])
                .current_dir(fleet.path(""))
                .env("PATH", &path)
                .env("TOPOCTL_NODES", "@nodes.txt"));
            let printed = squeezed(&format!("{} {}", output.stdout, output.stderr));
            assert!(output.code < 2, "{name}: {command}: {output:?}");
            // A `…` stands for what is left out, or differs from run to run.
            for piece in shown.iter().flat_map(|line| line.split('…')) {
                assert!(
                    printed.contains(&squeezed(piece)),
                    "{name}: {command} does not print {piece:?}: {}{}",
                    output.stdout,
                    output.stderr
                );
            }
        }
    }
}

#[test]
fn every_finding_and_command_is_in_the_manual() {
    let (checks, cli) = (page("docs/checks.md"), page("docs/cli.md"));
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
