//! Pasted matrices and topology XML.

use gputopo_client::{Cluster, check, hosts, import, place::Placer};
use gputopo_proto::v1::PlaceRequest;
use serde_json::json;

use crate::Edited;

/// What nvidia-smi prints for GPUs with these cells between them, and one NIC.
fn matrix(gpus: usize, cell: impl Fn(usize, usize) -> String) -> String {
    let headings: String = (0..gpus).map(|gpu| format!("GPU{gpu}\t")).collect();
    let row = |a: usize| {
        let cells: String = (0..gpus)
            .map(|b| {
                if a == b {
                    " X \t".into()
                } else {
                    cell(a.min(b), a.max(b)) + "\t"
                }
            })
            .collect();
        let (nic, cpus, numa) = if 2 * a < gpus {
            ("PXB", "", 0)
        } else {
            ("SYS", "32-63,96-127", 1)
        };
        format!("GPU{a}\t{cells}{nic}\t{cpus}\t{numa}\t\tN/A\n")
    };
    format!(
        "\t\x1b[4m{headings}NIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n{}\nNIC Legend:\n\n  NIC0: mlx5_3\n",
        (0..gpus).map(row).collect::<String>()
    )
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

fn read(text: impl AsRef<[u8]>) -> serde_json::Value {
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
    let pasted = read(matrix(8, |_, _| "NV18".into()));
    assert_eq!(
        (
            &pasted["matrix"][0][7],
            &pasted["bytesPerSecond"][0][7],
            &pasted["nics"]
        ),
        (&json!("NV18"), &json!(null), &json!(["mlx5_3"]))
    );
    assert_eq!(
        (
            &pasted["cpuAffinity"][0],
            &pasted["numaAffinity"][0],
            &pasted["cpuAffinity"][7]
        ),
        (&json!(null), &json!("0"), &json!("32-63,96-127"))
    );
    let dumped = read(XML);
    assert_eq!(
        (
            &dumped["bytesPerSecond"][0][1],
            &dumped["gpuNic"],
            &dumped["cpuAffinity"][1]
        ),
        (
            &json!(100_000_000_000u64),
            &json!([["PIX"], ["PIX"]]),
            &json!("32-39")
        )
    );
    Edited::from_text(XML)
        .ctl("place --gpus 2")
        .expect(0, "health was assumed");
}

#[test]
fn every_way_of_pasting_reads_the_same() {
    for clean in [
        matrix(4, |a, b| if a ^ b == 1 { "NV4" } else { "SYS" }.into()),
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
        pastes
            .iter()
            .map(String::as_bytes)
            .chain([&utf16[..]])
            .for_each(|paste| assert_eq!(read(paste), expected));
    }
}

#[test]
fn switched_and_direct_links_are_told_apart() {
    let cut = |gpus, cell: &str| {
        Edited::from_text(matrix(gpus, |_, _| cell.into()))
            .ctl("explain -o json")
            .json()["bottleneck"]["links"]
            .take()
    };
    assert_eq!(
        [cut(8, "NV12"), cut(4, "NV4"), cut(4, "NV18"), cut(4, "NV6")],
        [12, 12, 18, 6]
    );
    Edited::from_text(matrix(4, |_, _| "NV6".into()))
        .ctl("check")
        .expect(0, "which is the lower figure");
}

#[test]
fn faults_in_a_matrix_are_found() {
    let findings = |gpus, cell: fn(usize, usize) -> &'static str| {
        let all = Edited::from_text(matrix(gpus, |a, b| cell(a, b).into()))
            .ctl("check -o json")
            .findings();
        all.iter()
            .map(|finding| finding.split_once(' ').unwrap().1.to_owned())
            .collect::<Vec<_>>()
    };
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
    let clean = matrix(4, |_, _| "SYS".into());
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

/// Set GPUTOPO_FUZZ_ROUNDS for a longer run.
#[test]
fn no_mutation_of_any_input_panics() {
    let rounds =
        std::env::var("GPUTOPO_FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let samples = [
        &matrix(4, |_, _| "NV6".into()),
        XML,
        include_str!("snapshot-v1.json"),
        "a[1-3]b=[::1]:2 slots=4 #x\n",
        "SwitchName=r Switches=l\nSwitchName=l Nodes=n[1-2]\n",
    ];
    let tokens = [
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
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(9), 0);
    for round in 0..rounds {
        let mut pieces: Vec<&str> = samples[round % samples.len()]
            .split_inclusive(|character: char| !character.is_alphanumeric())
            .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.len() - 1)))
            .collect();
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(..pieces.len()), random.usize(..pieces.len()));
            // Numbers are where the sharp edges are.
            let at = (at..pieces.len())
                .find(|at| random.bool() && pieces[*at].parse::<u64>().is_ok())
                .filter(|_| random.bool())
                .unwrap_or(at);
            pieces[at] = if random.bool() {
                tokens[other % tokens.len()]
            } else {
                pieces[other]
            };
        }
        let text = pieces.concat();
        let _ = (
            hosts::parse_file(&text),
            gputopo_client::Groups::parse(&text),
        );
        let Ok(entries) = import::parse("n", &text) else {
            continue;
        };
        let cluster = std::sync::Arc::new(Cluster::new(entries));
        let report = check::run(&cluster, &check::Options::default());
        assert!(
            report
                .findings
                .iter()
                .all(|finding| cluster.get(&finding.node).is_some())
        );
        if let Ok(placement) = Placer::new(cluster, Default::default()).place(&PlaceRequest {
            gpus: 2,
            allow_degraded: true,
            ..Default::default()
        }) {
            assert_eq!(
                placement
                    .nodes
                    .iter()
                    .map(|node| node.gpus.len())
                    .sum::<usize>(),
                2
            );
        }
        accepted += 1;
    }
    assert!(
        accepted > rounds / 20,
        "only {accepted} inputs got past the parsers"
    );
}
