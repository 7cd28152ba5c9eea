use super::*;

const REGISTERS: &str = "(0x00000001 0x00000000 0x00000000 0x00000000)";

fn xid_of(description: &str) -> Xid {
    match Logged::parse(&format!("NVRM: Xid (PCI:0000:4c:00): {description}")) {
        Some(Logged::Xid { gpu, xid }) if gpu.to_string() == "0000:4c:00.0" => xid,
        other => panic!("{description} gave {other:?}"),
    }
}

fn amdgpu(message: &str) -> Option<Logged> {
    Logged::parse(&format!("amdgpu 0000:1b:00.0: {message}"))
}

#[test]
fn an_xid_is_read_in_each_of_its_framings() {
    for message in [
        "NVRM: Xid (PCI:0000:4c:00): 95, pid=7, name=train, Uncontained: LTC TAG",
        "NVRM: Xid (PCI:0000:4c:00 GPU-I:05 GPU-CI:00): 95, Uncontained: LTC TAG",
        "NVRM: Xid (0000:4c:00): 95, Uncontained: LTC TAG\r\n",
    ] {
        let expected = Logged::Xid {
            gpu: "0000:4c:00.0".parse().unwrap(),
            xid: xid::describe(95),
        };
        assert_eq!(Logged::parse(message), Some(expected), "{message}");
    }
}

#[test]
fn the_word_in_the_log_decides_whether_an_nvlink_error_is_fatal() {
    let harmless = xid_of(&format!(
        "149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 01 {REGISTERS}"
    ));
    assert_eq!(harmless.sub_code, "NETIR_BER_EVENT link 1");
    assert!(!xid::is_fatal(&harmless));
    assert!(xid::is_fatal(&xid::describe(149)));

    let grave = xid_of(&format!(
        "145, pid=7, name=a, RLW_RXPIPE  Fatal   XC1 i0 Link -1 {REGISTERS}"
    ));
    assert_eq!(grave.sub_code, "RLW_RXPIPE");
    assert_eq!(grave.action, "reset the GPU");
    assert!(!xid::is_fatal(&xid::describe(145)));

    let older = xid_of("74, NVLink: fatal error detected on link 6(0x0, 0x10000, 0x0)");
    assert!(xid::is_fatal(&older));
}

#[test]
fn a_recovery_action_is_fatal_when_it_asks_for_a_reset_or_a_reboot() {
    let change = "154, GPU recovery action changed from";
    assert!(xid::is_fatal(&xid_of(&format!(
        "{change} 0x0 (None) to 0x2 (Node Reboot Required)"
    ))));
    assert!(!xid::is_fatal(&xid_of(&format!(
        "{change} 0x1 (GPU Reset Required) to 0x0 (None)"
    ))));
}

#[test]
fn a_teardown_names_its_cause() {
    let xid = xid_of("45, pid=7, name=train, Ch 00000001 caused by previous Xid 149");
    assert_eq!(xid.caused_by, Some(149));
}

#[test]
fn no_name_that_a_user_chooses_makes_or_worsens_an_error() {
    for name in [
        "NVRM: Xid (PCI:0000:4c:00): 79, gone",
        "x, RLW_RXPIPE Fatal XC0 i0 Link 1",
        "NVLink: fatal error detected on link 6(0x0",
        "x caused by previous Xid 79",
        "GPU reset(1) failed",
        "a, 1 new uncorrectable hardware errors detected in umc block",
    ] {
        let harmless = format!("RLW_RXPIPE Nonfatal XC0 i0 Link 13 {REGISTERS}");
        for (code, text) in [(45, "Ch 00000001"), (74, "NVLink: retry"), (145, &harmless)] {
            let xid = xid_of(&format!("{code}, pid=7, name={name}, {text}"));
            assert_eq!(xid.code, code);
            assert!(!xid::is_fatal(&xid) && xid.caused_by.is_none(), "{name}");
        }
        // The kernel keeps 15 bytes of a process's name, and starts this message with them.
        let crash = format!("{name:.15}[7]: segfault at 0 ip 1 sp 2 error 4 in {name}[0+1]");
        assert_eq!(Logged::parse(&crash), None);
        assert_eq!(amdgpu(&format!("amdgpu:  in process {name} pid 7")), None);
    }
}

#[test]
fn an_sxid_counts_once_however_many_lines_it_has() {
    let prefix = "nvidia-nvswitch2: SXid (PCI:0000:07:00.0)";
    let fatal = Logged::parse(&format!("{prefix}: 20034, Fatal, Link 3 went down")).unwrap();
    assert!(fatal.is_fatal());
    let harmless = Logged::parse(&format!("{prefix}: 12028, Non-fatal, Link 3 egress")).unwrap();
    assert!(!harmless.is_fatal());
    for rest in ["Severity 1 Engine instance 3", "Data {0x0, 0x1}"] {
        assert_eq!(Logged::parse(&format!("{prefix}: 20034, {rest}")), None);
    }
}

#[test]
fn amdgpus_new_errors_count_and_its_totals_do_not() {
    for message in [
        "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
        "amdgpu: 2 uncorrectable hardware errors detected in umc block",
        "amdgpu: {7} socket: 1, die: 0, 1 new uncorrectable hardware errors detected in gfx block",
        "amdgpu: GPU reset(3) failed",
        "amdgpu: GPU Recovery Failed: -110",
    ] {
        assert!(amdgpu(message).unwrap().is_fatal(), "{message}");
    }
    assert!(!amdgpu("amdgpu: GPU reset begin!").unwrap().is_fatal());
    for message in [
        "amdgpu: 2 correctable hardware errors detected in umc block",
        "amdgpu: 0 uncorrectable hardware errors detected in umc block",
        "{7}socket: 1, die: 0, 1 uncorrectable hardware errors detected in total in gfx block",
        "amdgpu: GPU reset(3) succeeded!",
    ] {
        assert_eq!(amdgpu(message), None, "{message}");
    }
}

#[test]
fn a_message_that_is_cut_anywhere_does_no_harm() {
    let message =
        format!("NVRM: Xid (PCI:0000:4c:00): 145, é_é Nonfatal XC0 i0 Link 13 {REGISTERS}");
    for (end, _) in message.char_indices() {
        let is_fatal = Logged::parse(&message[..end]).is_some_and(|logged| logged.is_fatal());
        assert!(!is_fatal, "{}", &message[..end]);
    }
}
