//! What the error reports of NVIDIA's driver mean.

use gputopo_proto::v1::{Xid, XidCause};

/// The meaning and usual cause of an Xid. Both are unknown for a number that is not listed.
pub fn describe(code: u32) -> Xid {
    use XidCause::{Application, Driver, Hardware, Unspecified};
    let (meaning, cause) = match code {
        13 => ("graphics engine exception", Application),
        31 => ("GPU memory page fault", Application),
        32 => ("corrupt push buffer", Hardware),
        38 => ("driver firmware error", Driver),
        43 => ("GPU stopped processing a faulty job", Application),
        45 => (
            "job torn down after an earlier error or a kill",
            Application,
        ),
        48 => ("double-bit ECC error", Hardware),
        61 => ("internal microcontroller warning", Driver),
        62 => ("internal microcontroller halted", Hardware),
        63 => ("memory row or page retired", Hardware),
        64 => ("memory row or page could not be retired", Hardware),
        74 => ("NVLink error", Hardware),
        79 => ("GPU fell off the bus", Hardware),
        92 => ("high rate of single-bit ECC errors", Hardware),
        94 => ("contained memory error", Hardware),
        95 => ("uncontained memory error", Hardware),
        109 => ("context switch timed out", Driver),
        119 => ("GPU firmware did not answer", Driver),
        120 => ("GPU firmware error", Driver),
        121 => ("C2C link error, corrected", Hardware),
        137 => ("NVLink privilege error", Application),
        140 => ("unrecovered ECC error", Hardware),
        143 => ("GPU failed to initialise", Hardware),
        144..=150 => ("NVLink 5 error", Hardware),
        154 => ("recovery action changed", Driver),
        _ => ("", Unspecified),
    };
    Xid {
        code,
        meaning: meaning.into(),
        usual_cause: cause.into(),
    }
}

/// Whether the GPU is unfit for jobs until it is reset. Other hardware Xids report errors that
/// were corrected or contained.
pub fn is_fatal(code: u32) -> bool {
    matches!(code, 48 | 62 | 64 | 79 | 95 | 119 | 120 | 140 | 143)
}
