//! The ioctls of NVIDIA's kernel driver. A GPU's instance number is its slot plus 2, so that it is
//! neither its index nor its minor number.

use std::sync::Mutex;

use crate::Out;
use crate::scenario::{self, SMS, Scenario, gpc_of_sm};

const CLIENT: u32 = 0xc1d0_0001;
const DEVICE: u32 = 0xde00_0000;
const SUBDEVICE: u32 = 0x5b00_0000;
const NO_PERMISSION: u32 = 0x1b;
const BAD_ARGUMENT: u32 = 0x1f;
const WRONG_SIZE: u32 = 0x3a;

/// The names of the GPU files that this process has registered.
static REGISTERED: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ioctl(file: i32, request: u64, argument: Out) -> i32 {
    match request as u32 {
        0xc900_46c8 => {
            for (slot, start) in Scenario::current().slots().zip((0..).step_by(72)) {
                argument.put(start, [1, 0, scenario::bus(slot), 0x10de, 0x100 * (slot + 1)]);
                argument.put(start + 56, slot ^ 3);
            }
        }
        0xc004_46c9 => {
            let path = std::fs::read_link(format!("/proc/self/fd/{file}")).unwrap();
            REGISTERED.lock().unwrap().push(path.file_name().unwrap().to_str().unwrap().into());
        }
        0xc020_462b => _ = argument.put(28, allocate(argument)),
        0xc020_462a => {
            _ = argument.put(
                28,
                control(
                    argument.get(4),
                    argument.get(8),
                    argument.get(16),
                    argument.get::<u32>(24) as usize,
                ),
            )
        }
        _ => return unsafe { libc::syscall(libc::SYS_ioctl, file, request, argument.0) } as i32,
    }
    0
}

fn allocate(call: Out) -> u32 {
    let ([root, parent, _, class], parameters) = (call.get::<[u32; 4]>(0), call.get::<Out>(16));
    match (root, class) {
        (0, 0x41) => call.put(8, CLIENT),
        (CLIENT, 0x80) if parent == CLIENT && parameters.get::<u32>(4) == CLIENT => {
            let slot = parameters.get::<u32>(0) - 2;
            if REGISTERED.lock().unwrap().contains(&format!("nvidia{}", slot ^ 3)) {
                call.put(8, DEVICE + slot)
            } else {
                NO_PERMISSION
            }
        }
        (CLIENT, 0x2080) if parent & !0xff == DEVICE => call.put(8, SUBDEVICE + (parent & 0xff)),
        _ => BAD_ARGUMENT,
    }
}

fn control(object: u32, command: u32, out: Out, size: usize) -> u32 {
    let scenario = Scenario::current();
    let tpc_within_gpc =
        |sm: usize| (0..sm / 2).filter(|tpc| gpc_of_sm(2 * tpc) == gpc_of_sm(sm)).count() as u32;
    match (object & !0xff, command, size) {
        (_, 0x205, 32) if object == CLIENT => out.put(8, [out.get::<u32>(0) / 0x100 + 1, 0]),
        (SUBDEVICE, 0x2080_014a, 268) if out.get::<u32>(4) == 2 => {
            out.put(8, 16u32) | out.put(12, scenario::uuid(object & 0xff))
        }
        // The die's GPC 3 is fused off, and the others are in the reverse of their logical order.
        (SUBDEVICE, 0x2080_122a, 24) => out.put(16, 0x1f7u32),
        (SUBDEVICE, 0x2080_122b, 24) => out.put(
            20,
            [0x1ffu32, 0x1ff, 0x1ff, 0, 0x1ff, 0x1fe, 0x17f, 0xff, 0x1f8]
                [out.get::<u32>(16) as usize],
        ),
        (SUBDEVICE, 0x2080_121b, _) if size == scenario.sm_order_bytes => {
            let entry = |sm: usize| {
                [gpc_of_sm(sm), tpc_within_gpc(sm), sm as u32 % 2, sm as u32 / 2, 0xff]
                    .map(|field| field as u16)
            };
            (0..SMS).map(|sm| out.put(sm * ((size - 24) / 512), entry(sm))).sum::<u32>()
                | out.put(size - 24, [SMS as u16, SMS as u16 / 2])
        }
        (SUBDEVICE, 0x2080_120f, _) if size == scenario.sm_mappings_bytes => {
            (0..SMS).map(|sm| out.put(8 * sm, [gpc_of_sm(sm), tpc_within_gpc(sm)])).sum::<u32>()
                | out.put(size - 24, SMS as u32)
        }
        _ => WRONG_SIZE,
    }
}
