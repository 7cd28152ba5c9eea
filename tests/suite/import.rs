//! Pasted matrices and topology XML.

use std::sync::Arc;

use fastrand::Rng;
use gputopo_client::place::Placer;
use gputopo_client::{Cluster, Groups, check, export, hosts, import};
use gputopo_proto::v1::PlaceRequest;
use gputopo_tests::fabric::RailPlan;
use serde_json::{Value, json};

use crate::Edited;

/// What nvidia-smi prints for these GPUs and one NIC. `cell` gets each pair's lower index first.
fn matrix<'a>(gpus: usize, cell: impl Fn(usize, usize) -> &'a str) -> String {
    let headings: String = (0..gpus).map(|gpu| format!("GPU{gpu}\t")).collect();
    let mut text =
        format!("\t\x1b[4m{headings}NIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n");
    for a in 0..gpus {
        text += &format!("GPU{a}\t");
        for b in 0..gpus {
            text += if a == b {
                " X "
            } else {
                cell(a.min(b), a.max(b))
            };
            text += "\t";
        }
        // The first half are near the NIC, and their CPUs are hidden, as in a job's CPU set.
        text += if 2 * a < gpus {
            "PXB\t\t0\t\tN/A\n"
        } else {
            "SYS\t32-63,96-127\t1\t\tN/A\n"
        };
    }
    text + "\nNIC Legend:\n\n  NIC0: mlx5_3\n"
}

/// A matrix with the same cell between all GPUs.
fn uniform_matrix(gpus: usize, cell: &str) -> String {
    matrix(gpus, |_, _| cell)
}

const XML: &str = r#"<system version="1">
  <cpu numaid="1" affinity="000000ff,00000000">
    <pci busid="0000:40:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:43:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="80"><nvlink target="0000:42:00.0" count="4" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0000:42:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="80"><nvlink target="0000:43:00.0" count="4" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0000:44:00.0" class="0x020700"><nic><net name="mlx5_0" speed="200000" port="1"/></nic></pci>
    </pci>
  </cpu>
</system>
"#;

fn read(text: impl AsRef<[u8]>) -> Value {
    let mut node = Edited::from_text(text)
        .ctl("matrix -o json")
        .expect(0, "")
        .json()["nodes"][0]
        .take();
    node["name"].take();
    node
}

#[test]
fn what_a_format_lacks_stays_unknown() {
    let pasted = read(uniform_matrix(8, "NV18"));
    assert_eq!(pasted["matrix"][0][7], "NV18");
    assert_eq!(pasted["bytesPerSecond"][0][7], Value::Null);
    assert_eq!(pasted["nics"], json!(["mlx5_3"]));
    assert_eq!(pasted["cpuAffinity"][0], Value::Null);
    assert_eq!(pasted["numaAffinity"][0], "0");
    assert_eq!(pasted["cpuAffinity"][7], "32-63,96-127");

    let dumped = read(XML);
    assert_eq!(dumped["bytesPerSecond"][0][1], 100_000_000_000u64);
    assert_eq!(dumped["gpuNic"], json!([["PIX"], ["PIX"]]));
    assert_eq!(dumped["cpuAffinity"][1], "32-39");
    Edited::from_text(XML)
        .ctl("place --gpus 2")
        .expect(0, "health was assumed");
}

#[test]
fn every_way_of_pasting_reads_the_same() {
    for clean in [
        matrix(4, |a, b| if a ^ b == 1 { "NV4" } else { "SYS" }),
        XML.into(),
    ] {
        let utf16: Vec<u8> = format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let pastes = [
            format!(
                "Here is GPU output:\n```console\nuser@host:~$ nvidia-smi topo -m\n{clean}```\n"
            ),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\t', "   ").replace('\x1b', ""),
            clean.replace('\n', "  \n\n    ").replace('\t', "\u{a0}\t"),
        ];
        let expected = read(&clean);
        for paste in pastes {
            assert_eq!(read(&paste), expected, "{paste}");
        }
        assert_eq!(read(utf16), expected);
    }
}

#[test]
fn switched_and_direct_links_are_told_apart() {
    for (gpus, cell, links_in_cut) in [
        (8, "NV12", 12),
        (4, "NV4", 12),
        (4, "NV18", 18),
        (4, "NV6", 6),
    ] {
        let file = Edited::from_text(uniform_matrix(gpus, cell));
        let bottleneck = &file.ctl("explain -o json").json()["bottleneck"];
        assert_eq!(bottleneck["links"], links_in_cut, "{gpus} GPUs at {cell}");
    }
    Edited::from_text(uniform_matrix(4, "NV6"))
        .ctl("check")
        .expect(0, "which is the lower figure");
}

/// The findings on a matrix, without the node's name.
fn findings(gpus: usize, cell: fn(usize, usize) -> &'static str) -> Vec<String> {
    let output = Edited::from_text(matrix(gpus, cell)).ctl("check -o json");
    output
        .findings()
        .iter()
        .map(|finding| finding.split_once(' ').unwrap().1.to_owned())
        .collect()
}

#[test]
fn faults_in_a_matrix_are_found() {
    assert_eq!(
        findings(8, |a, b| if a == 2 || b == 2 { "NODE" } else { "NV18" }),
        ["fail links-missing [2]"]
    );
    assert_eq!(
        findings(8, |a, b| if a == 6 || b == 6 { "NV17" } else { "NV18" }),
        ["fail links-missing [6]"]
    );
    assert_eq!(
        findings(4, |a, b| if (a, b) == (1, 3) { "NV5" } else { "NV6" }),
        ["fail links-missing [1,3]"]
    );
    assert_eq!(findings(7, |_, _| "NV18"), ["warn gpu-missing []"]);
    assert_eq!(
        findings(8, |a, b| if a ^ b == 1 && b < 6 { "NV12" } else { "SYS" }),
        [""; 0]
    );
}

#[test]
fn a_damaged_file_is_refused_with_its_line_and_cause() {
    let clean = uniform_matrix(4, "SYS");
    let deep = format!("<system>{}", "<pci a='/>'>".repeat(50_000));
    for (text, cause) in [
        (
            clean.replacen("SYS\tSYS", "SYSSYS", 1),
            "line 2: 1 cell for 5 columns, then `SYSSYS` follows",
        ),
        (
            clean.lines().take(3).collect::<Vec<_>>().join("\n"),
            "line 3: the table ends after 2 of 4",
        ),
        (
            clean.replacen("SYS", "PIX", 1),
            "line 3: GPU1 and GPU0 disagree",
        ),
        (clean.repeat(2), "line 10: a second table"),
        (
            clean.replace("96-127", "96-9999999999"),
            "line 4: `32-63,96-9999999999` is not a list",
        ),
        (
            XML.replace("count=\"4\"", "count=\"999999\""),
            "line 5: more than the limit of 128 links",
        ),
        (XML.replace("</gpu>", ""), "line 6: damaged XML"),
        (
            XML.replace("0000:44:00.0", "x"),
            "line 10: `x` is no valid busid",
        ),
        (deep, "nest deeper than the limit of 32"),
        ("GPU ".repeat(3 << 20), "larger than the limit of 8 MiB"),
        (String::new(), "not a snapshot"),
    ] {
        Edited::from_text(text).ctl("check").expect(2, cause);
    }
}

/// What a mutation may put in place of a word or a mark.
const AWKWARD_TOKENS: [&str; 19] = [
    "0",
    "1",
    "63",
    "64",
    "99",
    "-1",
    "4294967295",
    "18446744073709551615",
    "",
    "é",
    "X",
    "NV128",
    "GPU1",
    "[",
    "]",
    "\n",
    "\"",
    "<pci>",
    ",",
];

/// `sample` with one to three of its words or marks replaced.
fn mutated(sample: &str, random: &mut Rng) -> String {
    let mut pieces: Vec<&str> = sample
        .split_inclusive(|character: char| !character.is_alphanumeric())
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.len() - 1)))
        .collect();
    for _ in 0..random.usize(1..4) {
        let mut victim = random.usize(..pieces.len());
        // Numbers are the likeliest to cause a panic, so half of the mutations look for one.
        if random.bool() {
            victim = (victim..pieces.len())
                .find(|later| random.bool() && pieces[*later].parse::<u64>().is_ok())
                .unwrap_or(victim);
        }
        pieces[victim] = if random.bool() {
            random.choice(AWKWARD_TOKENS).unwrap()
        } else {
            pieces[random.usize(..pieces.len())]
        };
    }
    pieces.concat()
}

fn check_and_place(cluster: Cluster) {
    let report = check::run(&cluster, &check::Options::default());
    for finding in &report.findings {
        assert!(cluster.get(&finding.node).is_some());
    }
    let request = PlaceRequest {
        gpus: 2,
        allow_degraded: true,
        ..PlaceRequest::default()
    };
    if let Ok(placement) = Placer::new(Arc::new(cluster), Default::default()).place(&request) {
        let gpus = placement.nodes.iter().flat_map(|node| &node.gpus);
        assert_eq!(gpus.count(), 2);
    }
}

/// Whatever we write of a site's groups, we can read again.
fn export_with(groups: Groups) {
    let cluster = Cluster::new(import::parse("n1", &uniform_matrix(2, "NV6")).unwrap());
    let options = export::Options {
        groups,
        ..Default::default()
    };
    for format in [export::Format::TopologyConf, export::Format::TopologyYaml] {
        if let Ok(export) = export::render(&cluster, format, &options) {
            assert!(Groups::parse(&export.text).is_ok(), "{}", export.text);
        }
    }
}

/// Set `GPUTOPO_FUZZ_ROUNDS` for a longer run.
#[test]
fn no_mutation_of_any_input_panics() {
    let rounds =
        std::env::var("GPUTOPO_FUZZ_ROUNDS").map_or(3300, |rounds| rounds.parse().unwrap());
    let plan = RailPlan {
        pods: 1,
        units_per_pod: 2,
        nodes_per_unit: 4,
        rails: 3,
        spines_per_pod: 1,
    };
    let fabric = plan.build();
    let samples = [
        &uniform_matrix(4, "NV6"),
        XML,
        include_str!("snapshot-v1.json"),
        "a[1-3]b=[::1]:2 slots=4 #x\n",
        "SwitchName=r Switches=l\nSwitchName=l Nodes=n[1-2]\n",
        "SwitchName=r Level=1 Nodes=n1,n2\nSwitchName=l Level=0 Nodes=n1\n",
        "BlockName=a Nodes=n1\nBlockName=b Nodes=ALL\nBlockSizes=1,2,8\n",
        "- tree:\n    switches:\n    - switch: l\n      nodes: n[1-2]\n",
        "- block: {block_sizes: [1, 2], blocks: [{block: a, nodes: n1}, {block: b}]}\n",
        &fabric.records(),
        &fabric.port_rows(),
    ];
    let mut random = Rng::with_seed(9);
    let mut accepted = 0;
    for sample in samples.iter().cycle().take(rounds) {
        let text = mutated(sample, &mut random);
        let _ = hosts::parse_file(&text);
        if let Ok(groups) = Groups::parse(&text) {
            export_with(groups);
        }
        if let Ok(entries) = import::parse("n", &text) {
            check_and_place(Cluster::new(entries));
            accepted += 1;
        }
    }
    assert!(
        accepted > rounds / 40,
        "only {accepted} inputs got past the parsers"
    );
}
